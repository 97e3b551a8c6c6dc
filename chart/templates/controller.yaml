apiVersion: apps/v1
kind: Deployment
metadata:
  name: stowage
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stowage.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels:
      {{- include "stowage.labels" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stowage.labels" "controller" | nindent 8 }}
      {{- with .Values.controller.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: stowage
      {{- with .Values.controller.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      enableServiceLinks: false
      {{- include "stowage.placement" (dict "root" . "component" .Values.controller) | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "stowage.labels" "controller" | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: stowage
          {{- include "stowage.image" . | nindent 10 }}
          args: [run]
          env:
            {{- include "stowage.env" . | nindent 12 }}
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- with .Values.controller.leaseSeconds }}
            - name: LEASE_SECONDS
              value: {{ quote . }}
            {{- end }}
            {{- if (.Values.failover | default dict).enabled }}
            - name: FAILOVER
              value: "true"
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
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
          resources: {{ toJson .Values.controller.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
