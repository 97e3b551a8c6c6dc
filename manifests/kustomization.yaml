# One deployment of Stowage: kubectl apply -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stowage
images:
  - name: stowage
    # Where you pushed the image.
    newName: stowage
resources:
  - namespace.yaml
  - controller
components:
  # Mounts the volumes of every back end but heketi-block, whose volumes it grows, watches and repairs.
  # - node
  # Deletes the old provisioner's CHAP Secrets along with their PVs.
  # - legacy-chap-secrets
  # Moves workloads off a node whose VM is off.
  # - failover
  # - storage-capacity
  # With node, from Kubernetes 1.35: a pod leaves a node that has no room for its disk.
  # - full-nodes
  # With node, from Kubernetes 1.37: no pod with a volume goes to a node that lacks the plugin.
  # - require-plugin
patches:
  - path: settings.yaml
transformers:
  - derived-names
