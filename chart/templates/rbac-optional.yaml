{{- if .Values.rbac.deleteLegacyChapSecrets }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-legacy-chap-secrets:{{ .Release.Namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-legacy-chap-secrets:{{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: stowage-legacy-chap-secrets:{{ .Release.Namespace }}
{{ include "stowage.subjects" . }}
{{- end }}
{{- range $namespace, $secrets := .Values.rbac.credentials }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage-credentials:{{ $.Release.Namespace }}
  namespace: {{ quote $namespace }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ toJson $secrets }}
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage-credentials:{{ $.Release.Namespace }}
  namespace: {{ quote $namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stowage-credentials:{{ $.Release.Namespace }}
{{ include "stowage.subjects" $ }}
{{- end }}
