# Working space for ../derived-names/csi-driver.yaml. Kustomize leaves it out of its output.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stowage-scratch
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  split: NAME/END
  joined: NAME
