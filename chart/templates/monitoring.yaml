{{- $labels := merge (dict "app.kubernetes.io/name" "stowage") .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "stowage.labels" "controller" | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  {{- /* Each release alerts on its own namespace alone. */}}
  {{- $selector := printf `job="stowage", namespace="%s"` .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace `job="stowage"` $selector | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: stowage-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (deepCopy $labels) (dict "grafana_dashboard" "1") | toJson }}
data:
  stowage.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
