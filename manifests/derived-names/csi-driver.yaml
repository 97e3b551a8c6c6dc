# Gives the node plugin the controller's PROVISIONER_NAME, and names the CSIDriver after it, with "/" as ".".
# Kustomize can only split and join, so the name is worked out in ../controller/scratch.yaml. The comments follow
# "a/b" and "c" through the steps; the marker END lets a name without a slash take the same ones.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: csi-driver
replacements:
  # split: a/b/END, c/END
  - source:
      kind: Deployment
      name: stowage
      fieldPath: spec.template.spec.containers.[name=stowage].env.[name=PROVISIONER_NAME].value
    targets:
      - select: { kind: DaemonSet, name: stowage-node }
        fieldPaths: ["spec.template.spec.containers.[name=stowage].env.[name=PROVISIONER_NAME].value"]
      - select: { name: stowage-scratch }
        fieldPaths: [data.split]
        options: { delimiter: /, index: 0 }
  # joined: b, END
  - source: { name: stowage-scratch, fieldPath: data.split, options: { delimiter: /, index: 1 } }
    targets:
      - select: { name: stowage-scratch }
        fieldPaths: [data.joined]
  # joined: a.b, c.END
  - source: { name: stowage-scratch, fieldPath: data.split, options: { delimiter: /, index: 0 } }
    targets:
      - select: { name: stowage-scratch }
        fieldPaths: [data.joined]
        options: { delimiter: ., index: -1 }
  # a.b, c
  - source: { name: stowage-scratch, fieldPath: data.joined, options: { delimiter: .END, index: 0 } }
    targets:
      - select: { kind: CSIDriver }
        fieldPaths: [metadata.name]
