apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  # ../derived-names sets it from PROVISIONER_NAME.
  name: gluster.org.glusterblock
spec:
  attachRequired: true
  podInfoOnMount: false
  fsGroupPolicy: ReadWriteOnceWithFSType
  volumeLifecycleModes: [Persistent]
