{{- if .Values.node.enabled }}
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "stowage.csiDriver" . | quote }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: ReadWriteOnceWithFSType
  volumeLifecycleModes: [Persistent]
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stowage-node
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "stowage.labels" "node" | nindent 4 }}
spec:
  updateStrategy:
    type: {{ .Values.node.updateStrategy }}
  selector:
    matchLabels:
      {{- include "stowage.labels" "node" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stowage.labels" "node" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      hostPID: true
      priorityClassName: system-node-critical
      {{- include "stowage.placement" (dict "root" . "component" .Values.node) | nindent 6 }}
      containers:
        - name: stowage
          {{- include "stowage.image" . | nindent 10 }}
          args: [node]
          env:
            {{- include "stowage.env" . | nindent 12 }}
            - name: KUBELET_ROOT
              value: {{ clean .Values.node.kubeletRoot | quote }}
          resources: {{ toJson .Values.node.resources }}
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: kubelet
              mountPath: {{ clean .Values.node.kubeletRoot | quote }}
              mountPropagation: Bidirectional
            - name: dev
              mountPath: /dev
            - name: gluster-logs
              mountPath: /var/log/glusterfs
            - name: run
              mountPath: /run
            - name: tmp
              mountPath: /tmp
      volumes:
        - name: kubelet
          hostPath:
            path: {{ clean .Values.node.kubeletRoot | quote }}
            type: Directory
        - name: dev
          hostPath:
            path: /dev
            type: Directory
        - name: gluster-logs
          emptyDir: {}
        - name: run
          emptyDir: {}
        - name: tmp
          emptyDir: {}
{{- end }}
