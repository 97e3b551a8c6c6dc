{{- $accounts := list (list "controller" (include "stowage.controllerAccount" .) .Values.serviceAccount) }}
{{- if include "stowage.hasNodePlugin" . }}
{{- $accounts = append $accounts (list "node" (include "stowage.nodeAccount" .) .Values.node.serviceAccount) }}
{{- end }}
{{- range $accounts }}
{{- $settings := last . | default dict }}
{{- if dig "create" true $settings }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ index . 1 | quote }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ include "stowage.labels" (dict "root" $ "component" (first .)) }}
  {{- with $settings.annotations }}
  annotations: {{ include "stowage.strings" . }}
  {{- end }}
{{- end }}
{{- end }}
