{{- if include "stowage.hasNodePlugin" . }}
{{- $labels := include "stowage.labels" (dict "root" . "component" "node") }}
{{- if include "stowage.createsRbac" . }}
{{ include "stowage.clusterRole" (dict "root" . "name" "stowage-node" "account" (include "stowage.nodeAccount" .)) }}
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: {{ include "stowage.csiDriver" . | quote }}
  labels: {{ $labels }}
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: ReadWriteOnceWithFSType
  volumeLifecycleModes: [Persistent]
  {{- if (.Values.storageCapacity).enabled }}
  storageCapacity: true
  {{- end }}
  {{- if .Values.node.seLinuxMount }}
  seLinuxMount: true
  {{- end }}
  {{- if semverCompare ">=1.35.0-0" .Capabilities.KubeVersion.Version }}
  nodeAllocatableUpdatePeriodSeconds: 60
  {{- end }}
  {{- if and .Values.node.preventPodSchedulingIfMissing (semverCompare ">=1.37.0-0" .Capabilities.KubeVersion.Version) }}
  preventPodSchedulingIfMissing: true
  {{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stowage-node
  namespace: {{ quote .Release.Namespace }}
  labels: {{ $labels }}
spec:
  updateStrategy:
    type: {{ include "stowage.nodeUpdateStrategy" . }}
    {{- if and (include "stowage.canSurge" .) (eq (include "stowage.nodeUpdateStrategy" .) "RollingUpdate") }}
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
    {{- end }}
  selector:
    matchLabels: {{ include "stowage.selector" "node" }}
  template:
    metadata:
      {{- include "stowage.podMetadata" (dict "root" . "component" "node" "values" .Values.node) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "stowage.nodeAccount" . | quote }}
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      hostPID: true
      {{- with dig "priorityClassName" "system-node-critical" .Values.node }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.node.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      {{- include "stowage.placement" (dict "root" . "component" .Values.node) | nindent 6 }}
      containers:
        - name: stowage
          {{- include "stowage.image" . | nindent 10 }}
          args: [node]
          env:
            {{- include "stowage.env" . | nindent 12 }}
            - name: KUBELET_ROOT
              value: {{ clean .Values.node.kubeletRoot | quote }}
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_UID
              valueFrom: { fieldRef: { fieldPath: metadata.uid } }
            - name: READY_FILE
              value: /run/stowage-ready
            {{- with include "stowage.nodeMetricsPort" . }}
            - name: HTTP_ADDRESS
              value: ":{{ . }}"
            {{- end }}
            {{- with .Values.node.maxVolumes | default (include "stowage.attachLimit" .) }}
            - name: MAX_VOLUMES
              value: {{ quote . }}
            {{- end }}
            {{- range .Values.node.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          readinessProbe:
            exec:
              command: [test, -e, /run/stowage-ready]
            periodSeconds: 5
            timeoutSeconds: 5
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
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
            - name: run
              mountPath: /run
            - name: tmp
              mountPath: /tmp
            {{- if .Values.node.seLinuxMount }}
            {{- /* Without these, mount takes SELinux to be off and drops the context option. */}}
            - name: selinux
              mountPath: /sys/fs/selinux
            - name: selinux-config
              mountPath: /etc/selinux/config
              readOnly: true
            {{- end }}
            {{- range .Values.node.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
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
          hostPath:
            path: /var/log/glusterfs
            type: DirectoryOrCreate
        - name: pod-logs
          hostPath:
            path: /var/log/pods
            type: DirectoryOrCreate
        - name: run
          emptyDir: {}
        - name: tmp
          emptyDir: {}
        {{- if .Values.node.seLinuxMount }}
        - name: selinux
          hostPath:
            path: /sys/fs/selinux
            type: Directory
        - name: selinux-config
          hostPath:
            path: /etc/selinux/config
            type: File
        {{- end }}
        {{- range .Values.node.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
