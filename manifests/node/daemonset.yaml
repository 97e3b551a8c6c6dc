apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: stowage-node
  labels:
    app.kubernetes.io/name: stowage
    app.kubernetes.io/component: node
spec:
  updateStrategy:
    type: RollingUpdate
    # The new pod starts first, and is ready only once no Gluster mount depends on the old one.
    rollingUpdate:
      maxSurge: 10%
      maxUnavailable: 0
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
      serviceAccountName: stowage-node
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The Gluster client reads a caller's groups from /proc, and is moved out of this pod's control groups.
      hostPID: true
      priorityClassName: system-node-critical
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: stowage
          image: stowage:0.2.0
          imagePullPolicy: IfNotPresent
          args: [node]
          env:
            # ../derived-names copies it from the controller.
            - name: PROVISIONER_NAME
              value: gluster.org/glusterblock
            - name: KUBELET_ROOT
              value: /var/lib/kubelet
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
            # A port of the host. Declaring it under `ports` would keep a new pod from starting beside the old one.
            - name: HTTP_ADDRESS
              value: ":9841"
          readinessProbe:
            exec:
              command: [test, -e, /run/stowage-ready]
            periodSeconds: 5
            timeoutSeconds: 5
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
            # Its folders give the names of the pods that a broken mount affects.
            - name: pod-logs
              mountPath: /var/log/pods
              readOnly: true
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
