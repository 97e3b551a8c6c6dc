apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: infra-storage
resources:
  - ../../../controller
  - class.yaml
patches:
  - path: settings.yaml
transformers:
  - ../../../derived-names
