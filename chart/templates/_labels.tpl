{{/* Takes a component's name. A workload's selector cannot be changed, so no label may be added here. */}}
{{- define "stowage.selector" -}}
{{- dict "app.kubernetes.io/name" "stowage" "app.kubernetes.io/component" . | toJson -}}
{{- end -}}

{{/* Takes a map of scalars, and writes it as a map of strings. */}}
{{- define "stowage.strings" -}}
{{- $strings := dict -}}
{{- range $key, $value := . }}{{ $_ := set $strings $key (include "stowage.text" $value) }}{{ end -}}
{{- toJson $strings -}}
{{- end -}}

{{/* Takes the root context, and optionally a component and extra labels. Nothing overrides those that select. */}}
{{- define "stowage.labels" -}}
{{- $labels := dict
  "app.kubernetes.io/instance" .root.Release.Name
  "app.kubernetes.io/version" .root.Chart.AppVersion
  "app.kubernetes.io/managed-by" .root.Release.Service
-}}
{{- $labels = mergeOverwrite $labels (.root.Values.commonLabels | default dict) (.extra | default dict) -}}
{{- $_ := set $labels "app.kubernetes.io/name" "stowage" -}}
{{- with .component }}{{ $_ := set $labels "app.kubernetes.io/component" . }}{{ end -}}
{{- include "stowage.strings" $labels -}}
{{- end -}}

{{/* Takes the root context, a component's name, and its values. */}}
{{- define "stowage.podMetadata" -}}
labels: {{ include "stowage.labels" (dict "root" .root "component" .component "extra" .values.podLabels) }}
{{- with .values.podAnnotations }}
annotations: {{ include "stowage.strings" . }}
{{- end }}
{{- end -}}
