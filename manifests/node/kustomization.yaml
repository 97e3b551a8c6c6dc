apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - csidriver.yaml
  - rbac.yaml
  - daemonset.yaml
patches:
  - target:
      kind: Namespace
    patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: stowage
        labels:
          pod-security.kubernetes.io/enforce: privileged
