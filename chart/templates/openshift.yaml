{{- $wanted := dig "enabled" "auto" (.Values.openshift | default dict) -}}
{{- $isOpenShift := kindIs "bool" $wanted | ternary $wanted (.Capabilities.APIVersions.Has "security.openshift.io/v1") -}}
{{- if and $isOpenShift (include "stowage.hasNodePlugin" .) (include "stowage.createsRbac" .) }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: stowage-node-{{ .Release.Namespace }}
  labels: {{ include "stowage.labels" (dict "root" . "component" "node") }}
users:
  - system:serviceaccount:{{ .Release.Namespace }}:{{ include "stowage.nodeAccount" . }}
allowPrivilegedContainer: true
allowHostDirVolumePlugin: true
allowHostNetwork: true
allowHostPID: true
allowHostIPC: false
allowHostPorts: false
readOnlyRootFilesystem: true
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
volumes: [configMap, downwardAPI, emptyDir, hostPath, projected, secret]
{{- end }}
