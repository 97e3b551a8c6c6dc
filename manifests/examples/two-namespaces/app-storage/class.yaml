apiVersion: v1
kind: Secret
metadata:
  name: heketi-storage-admin-secret-block
type: gluster.org/glusterblock-app-storage
stringData:
  key: replace-with-the-admin-key
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: glusterfs-storage-block
provisioner: gluster.org/glusterblock-app-storage
parameters:
  resturl: http://heketi-storage.app-storage.svc:8080
  restuser: admin
  restsecretname: heketi-storage-admin-secret-block
  restsecretnamespace: app-storage
  hacount: "3"
  chapauthenabled: "true"
