# vSphere disks, for a cluster whose nodes are VMs of that vCenter. They need the node plugin.
apiVersion: v1
kind: Secret
metadata:
  name: vsphere-config-secret
  namespace: stowage
# The type must equal PROVISIONER_NAME.
type: gluster.org/glusterblock
stringData:
  csi-vsphere.conf: |
    [VirtualCenter "vcenter.example.org"]
    user = "stowage@vsphere.local"
    password = "replace-with-the-password"
  # For a vCenter with its own CA:
  # ca.crt: |
  #   -----BEGIN CERTIFICATE-----
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: vsphere
provisioner: gluster.org/glusterblock
allowVolumeExpansion: true
parameters:
  # With no datastore, datastoreurl or storagePolicyName, disks go to a datastore that all the nodes share.
  backend: vsphere
  diskformat: thin
  fsType: ext4
  secretName: vsphere-config-secret
  secretNamespace: stowage
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: vsphere-example
  namespace: default
spec:
  storageClassName: vsphere
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
