apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: metrics-cassandra-1
  namespace: openshift-infra
  annotations:
    # The older way to name a class. spec.storageClassName works too.
    volume.beta.kubernetes.io/storage-class: glusterfs-registry-block
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
