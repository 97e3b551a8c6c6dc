apiVersion: v1
kind: Secret
metadata:
  name: heketi-registry-admin-secret-block
type: gluster.org/glusterblock-infra-storage
stringData:
  key: replace-with-the-admin-key
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: glusterfs-registry-block
provisioner: gluster.org/glusterblock-infra-storage
parameters:
  resturl: http://heketi-registry.infra-storage.svc:8080
  restuser: admin
  restsecretname: heketi-registry-admin-secret-block
  restsecretnamespace: infra-storage
  hacount: "3"
  chapauthenabled: "true"
