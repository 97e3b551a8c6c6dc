# List this folder under `transformers`, which run after the namespace and the patches are applied.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cluster-roles.yaml
  - csi-driver.yaml
