{{- if include "stowage.createsRbac" . }}
{{- if .Values.rbac.deleteLegacyChapSecrets }}
{{ include "stowage.clusterRole" (dict "root" . "name" "stowage-legacy-chap-secrets") }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
{{- end }}
{{- if (.Values.failover | default dict).enabled }}
---
{{ include "stowage.clusterRole" (dict "root" . "name" "stowage-failover") }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
{{- end }}
{{- if (.Values.storageCapacity).enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage-storage-capacity
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "stowage.labels" (dict "root" .) }}
rules:
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage-storage-capacity
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "stowage.labels" (dict "root" .) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stowage-storage-capacity
{{ include "stowage.subjects" . }}
{{- end }}
{{- range $namespace, $secrets := .Values.rbac.credentials }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage-credentials:{{ $.Release.Namespace }}
  namespace: {{ quote $namespace }}
  labels: {{ include "stowage.labels" (dict "root" $) }}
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
  labels: {{ include "stowage.labels" (dict "root" $) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stowage-credentials:{{ $.Release.Namespace }}
{{ include "stowage.subjects" $ }}
{{- end }}
{{- end }}
