apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: CSIDriver
    patch: |
      - op: add
        path: /spec/preventPodSchedulingIfMissing
        value: true
