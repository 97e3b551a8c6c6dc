# oVirt disks, for a cluster whose nodes are VMs of that engine. They need the node plugin.
apiVersion: v1
kind: Secret
metadata:
  name: ovirt-credentials
  namespace: stowage
# The type must equal PROVISIONER_NAME.
type: gluster.org/glusterblock
stringData:
  ovirt_url: https://engine.example.org/ovirt-engine/api
  ovirt_username: admin@internal
  ovirt_password: replace-with-the-password
  # For an engine with its own CA:
  # ovirt_ca_bundle: |
  #   -----BEGIN CERTIFICATE-----
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: ovirt
provisioner: gluster.org/glusterblock
allowVolumeExpansion: true
parameters:
  storageDomainName: data
  thinProvisioning: "true"
  fsType: ext4
  secretName: ovirt-credentials
  secretNamespace: stowage
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: ovirt-example
  namespace: default
spec:
  storageClassName: ovirt
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
