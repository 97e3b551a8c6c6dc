# iSCSI volumes from gluster-block. Nodes need an iSCSI initiator and multipath, and no node plugin.
apiVersion: v1
kind: Secret
metadata:
  name: heketi-block-credentials
  namespace: stowage
# The type must equal PROVISIONER_NAME.
type: gluster.org/glusterblock
stringData:
  key: replace-with-the-admin-key
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gluster-block
provisioner: gluster.org/glusterblock
allowVolumeExpansion: true
parameters:
  resturl: http://heketi.storage.svc:8080
  restuser: admin
  restsecretname: heketi-block-credentials
  restsecretnamespace: stowage
  hacount: "3"
  chapauthenabled: "true"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gluster-block-example
  namespace: default
spec:
  storageClassName: gluster-block
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
