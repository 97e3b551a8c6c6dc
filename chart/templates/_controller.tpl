{{/* What the controller's pods share with the pod of "helm test", which must reach what they reach. */}}

{{- define "stowage.controllerPod" -}}
serviceAccountName: {{ include "stowage.controllerAccount" . | quote }}
enableServiceLinks: false
{{- if .Values.controller.hostNetwork }}
hostNetwork: true
dnsPolicy: ClusterFirstWithHostNet
{{- end }}
{{ include "stowage.placement" (dict "root" . "component" .Values.controller) }}
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.controller.extraVolumes }}
volumes: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "stowage.controllerContainer" -}}
{{ include "stowage.image" . }}
env:
  {{- include "stowage.env" . | nindent 2 }}
  - name: POD_NAME
    valueFrom:
      fieldRef:
        fieldPath: metadata.name
  - name: POD_NAMESPACE
    valueFrom:
      fieldRef:
        fieldPath: metadata.namespace
  {{- $proxy := .Values.proxy | default dict }}
  {{- $port := include "stowage.controllerPort" . }}
  {{- $optional := list
    (list "LEASE_SECONDS" .Values.controller.leaseSeconds)
    (list "CLUSTER_NAME" .Values.clusterName)
    (list "KEEP_DELETED_FOR" .Values.keepDeletedFor)
    (list "FAILOVER" (.Values.failover).enabled)
    (list "STORAGE_CAPACITY" (.Values.storageCapacity).enabled)
    (list "HTTP_ADDRESS" (and (ne $port "8080") (print ":" $port)))
    (list "USE_PROXY" (or $proxy.httpProxy $proxy.httpsProxy | empty | not))
    (list "HTTP_PROXY" $proxy.httpProxy)
    (list "HTTPS_PROXY" $proxy.httpsProxy)
    (list "NO_PROXY" $proxy.noProxy)
  }}
  {{- range $optional }}
  {{- if last . }}
  - name: {{ first . }}
    value: {{ last . | quote }}
  {{- end }}
  {{- end }}
  {{- range .Values.controller.extraEnv }}
  - {{ toJson . }}
  {{- end }}
resources: {{ toJson .Values.controller.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- with .Values.controller.extraVolumeMounts }}
volumeMounts: {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "stowage.controllerPort" -}}
{{- .Values.controller.metricsPort | default 8080 -}}
{{- end -}}
