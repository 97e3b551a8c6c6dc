# A claim, and a pod that is Ready once it has written to it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: hello
spec:
  storageClassName: stowage
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: v1
kind: Pod
metadata:
  name: hello
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 1
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: hello
  containers:
    - name: main
      image: busybox:1.37
      command: [sh, -c, "echo hello >/data/note; sleep 86400"]
      volumeMounts:
        - name: data
          mountPath: /data
      readinessProbe:
        exec:
          command: [cat, /data/note]
