{{- $routes := dict "kubernetes.io/cinder" "cinder.csi.openstack.org" "kubernetes.io/vsphere-volume" "csi.vsphere.vmware.com" }}
{{- range $name, $class := .Values.classes }}
{{- if and $class.provisioner (ne (get $routes (toString $class.provisioner)) (include "stowage.provisioner" $)) }}
{{- fail (printf "Kubernetes sends the claims of class %s to %s: set provisionerName to that" $name (get $routes $class.provisioner)) }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels: {{ include "stowage.labels" (dict "root" $ "extra" $class.labels) }}
  {{- $annotations := $class.annotations | default dict | deepCopy }}
  {{- if $class.default }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" true }}{{ end }}
  {{- with $annotations }}
  annotations: {{ include "stowage.strings" . }}
  {{- end }}
provisioner: {{ $class.provisioner | default (include "stowage.provisioner" $) | quote }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
volumeBindingMode: {{ $class.volumeBindingMode | default "Immediate" }}
allowVolumeExpansion: {{ dig "allowVolumeExpansion" true $class }}
{{- with $class.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
{{- with $class.allowedTopologies }}
allowedTopologies: {{ toJson . }}
{{- end }}
{{- with $class.parameters }}
parameters: {{ include "stowage.strings" . }}
{{- end }}
{{- end }}
