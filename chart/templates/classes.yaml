{{- range $name, $class := .Values.classes }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  {{- if $class.default }}
  annotations:
    storageclass.kubernetes.io/is-default-class: "true"
  {{- end }}
provisioner: {{ include "stowage.provisioner" $ | quote }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "Immediate" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
{{- with $class.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
parameters:
  {{- range $key, $value := $class.parameters }}
  {{- /* quote alone would write a large number as 2e+06. */}}
  {{ quote $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
