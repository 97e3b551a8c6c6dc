apiVersion: v1
kind: Pod
metadata:
  name: stowage-doctor
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "stowage.labels" (dict "root" . "component" "test" "extra" .Values.controller.podLabels) }}
  {{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}
  annotations: {{ merge $hook (.Values.controller.podAnnotations | default dict) | include "stowage.strings" }}
spec:
  restartPolicy: Never
  {{- include "stowage.controllerPod" . | nindent 2 }}
  {{- with (.Values.controller.affinity).nodeAffinity }}
  affinity:
    nodeAffinity: {{ toJson . }}
  {{- end }}
  containers:
    - name: doctor
      args: [doctor]
      {{- include "stowage.controllerContainer" . | nindent 6 }}
