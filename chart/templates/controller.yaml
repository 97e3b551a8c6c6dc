{{- $selector := dict "matchLabels" (include "stowage.selector" "controller" | fromJson) -}}
{{- $labels := include "stowage.labels" (dict "root" . "component" "controller") -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
spec:
  replicas: {{ .Values.controller.replicas }}
  {{- if .Values.controller.hostNetwork }}
  {{- /* A new pod may have to wait for an old one's port. */}}
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  {{- end }}
  selector: {{ toJson $selector }}
  template:
    metadata:
      {{- include "stowage.podMetadata" (dict "root" . "component" "controller" "values" .Values.controller) | nindent 6 }}
    spec:
      {{- include "stowage.controllerPod" . | nindent 6 }}
      {{- with .Values.controller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- $affinity := .Values.controller.affinity | default dict }}
      affinity:
        {{- range $kind, $rules := $affinity }}
        {{ $kind }}: {{ toJson $rules }}
        {{- end }}
        {{- if not (hasKey $affinity "podAntiAffinity") }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector: {{ toJson $selector }}
        {{- end }}
      {{- with .Values.controller.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range . }}
        - {{ set (deepCopy .) "labelSelector" (.labelSelector | default $selector) | toJson }}
        {{- end }}
      {{- end }}
      containers:
        - name: stowage
          args: [run]
          {{- include "stowage.controllerContainer" . | nindent 10 }}
          ports:
            - name: http
              containerPort: {{ include "stowage.controllerPort" . }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 5
{{- $budget := .Values.controller.podDisruptionBudget | default dict }}
{{- if dig "enabled" true $budget }}
---
apiVersion: policy/{{ semverCompare ">=1.21.0-0" .Capabilities.KubeVersion.Version | ternary "v1" "v1beta1" }}
kind: PodDisruptionBudget
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
spec:
  selector: {{ toJson $selector }}
  maxUnavailable: {{ dig "maxUnavailable" 1 $budget | toJson }}
  {{- if semverCompare ">=1.27.0-0" .Capabilities.KubeVersion.Version }}
  {{- /* Replicas that are not ready must not hold up a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
{{- end }}
