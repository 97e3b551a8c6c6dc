# Two storage namespaces, each with its own Heketi and its own provisioner name. The namespaces exist already.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
images:
  - name: stowage
    # Where you pushed the image.
    newName: stowage
resources:
  - infra-storage
  - app-storage
  - claim.yaml
