# Gluster volumes that many nodes can share. They need the node plugin.
apiVersion: v1
kind: Secret
metadata:
  name: heketi-file-credentials
  namespace: stowage
# The type must equal PROVISIONER_NAME.
type: gluster.org/glusterblock
stringData:
  key: replace-with-the-admin-key
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gluster-file
provisioner: gluster.org/glusterblock
allowVolumeExpansion: true
parameters:
  backend: heketi-file
  resturl: http://heketi.storage.svc:8080
  restuser: admin
  secretName: heketi-file-credentials
  secretNamespace: stowage
  volumetype: replicate:3
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gluster-file-example
  namespace: default
spec:
  storageClassName: gluster-file
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
