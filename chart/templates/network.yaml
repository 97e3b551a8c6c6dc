{{- $labels := include "stowage.labels" (dict "root" . "component" "controller") -}}
{{- $service := .Values.service | default dict -}}
{{- if or (dig "enabled" true $service) .Values.monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata:
  name: stowage-metrics
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
  {{- with $service.annotations }}
  annotations: {{ include "stowage.strings" . }}
  {{- end }}
spec:
  {{- /* Each replica has metrics of its own, so there is nothing to balance. */}}
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "stowage.selector" "controller" }}
  ports:
    - name: http
      port: {{ include "stowage.controllerPort" . }}
      targetPort: http
{{- end }}
{{- if (.Values.networkPolicy).enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: stowage
    matchExpressions:
      - { key: app.kubernetes.io/component, operator: In, values: [controller, test] }
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - { port: http, protocol: TCP }
      {{- with .Values.networkPolicy.ingressFrom }}
      from: {{ toJson . }}
      {{- end }}
  {{- /* The one empty rule allows everything, also in a namespace that denies by default. */}}
  egress: {{ .Values.networkPolicy.egress | default (list dict) | toJson }}
{{- end }}
