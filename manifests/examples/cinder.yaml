# Cinder volumes, for a cluster whose nodes are servers of that OpenStack project. They need the node plugin.
apiVersion: v1
kind: Secret
metadata:
  name: cloud-config
  namespace: stowage
# The type must equal PROVISIONER_NAME.
type: gluster.org/glusterblock
stringData:
  # Or clouds.yaml, as the dashboard gives it.
  cloud.conf: |
    [Global]
    auth-url = https://keystone.example.org:5000/v3
    application-credential-id = replace-with-the-id
    application-credential-secret = replace-with-the-secret
    region = RegionOne
  # For a cloud with its own CA:
  # ca.crt: |
  #   -----BEGIN CERTIFICATE-----
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: cinder
provisioner: gluster.org/glusterblock
allowVolumeExpansion: true
parameters:
  backend: cinder
  # Without these two, Cinder takes its defaults.
  # type: ssd
  # availability: nova
  fsType: ext4
  secretName: cloud-config
  secretNamespace: stowage
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cinder-example
  namespace: default
spec:
  storageClassName: cinder
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
