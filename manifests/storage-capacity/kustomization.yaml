apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - target:
      kind: Deployment
      name: stowage
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: { name: STORAGE_CAPACITY, value: "true" }
  - target:
      kind: CSIDriver
    patch: |
      - op: add
        path: /spec/storageCapacity
        value: true
