# Gluster's FUSE clients run in this container, and their mounts end with it. So it has no liveness probe and no
# memory limit, and an update replaces no pod until you delete it.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stowage-node
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: stowage
      app.kubernetes.io/component: node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: stowage
        app.kubernetes.io/component: node
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The Gluster client reads a caller's groups from /proc.
      hostPID: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: stowage
          image: stowage:0.1.0
          imagePullPolicy: IfNotPresent
          args: [node]
          env:
            # ../derived-names copies it from the controller.
            - name: PROVISIONER_NAME
              value: gluster.org/glusterblock
            - name: KUBELET_ROOT
              value: /var/lib/kubelet
          resources:
            requests:
              cpu: 20m
              memory: 96Mi
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: kubelet
              mountPath: /var/lib/kubelet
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
            path: /var/lib/kubelet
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
