{{- $labels := include "stowage.labels" (dict "root" . "extra" .Values.monitoring.labels) | fromJson }}
{{- if or .Values.monitoring.podMonitor .Values.monitoring.serviceMonitor }}
{{- /* One of the two, or each replica would be counted twice. */}}
{{- $kind := .Values.monitoring.serviceMonitor | default false | ternary "ServiceMonitor" "PodMonitor" }}
---
apiVersion: monitoring.coreos.com/v1
kind: {{ $kind }}
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{ include "stowage.selector" "controller" }}
  {{ eq $kind "ServiceMonitor" | ternary "endpoints" "podMetricsEndpoints" }}:
    - port: http
      path: /metrics
{{- with and (include "stowage.hasNodePlugin" .) (include "stowage.nodeMetricsPort" .) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: stowage-node
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ include "stowage.selector" "node" }}
  podMetricsEndpoints:
    {{- /* The pods declare no port, since two of them share a node during an update. */}}
    - path: /metrics
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "${1}:{{ . }}" }
        - { sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[${1}]:{{ . }}" }
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
        - { targetLabel: job, replacement: stowage-node }
{{- end }}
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
  {{- $selector := printf `${1}, namespace="%s"` .Release.Namespace }}
  {{- regexReplaceAll `(job="stowage(-node)?")` (.Files.Get "files/alerts.yaml") $selector | nindent 2 }}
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
