# Appends ":NAMESPACE" to cluster roles and their bindings, so that deployments in different namespaces never clash.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: cluster-roles
replacements:
  - source: { kind: Deployment, name: stowage, fieldPath: metadata.namespace }
    targets:
      - select: { kind: ClusterRole }
        fieldPaths: [metadata.name]
        options: { delimiter: ":", index: 1 }
      - select: { kind: ClusterRoleBinding }
        fieldPaths: [metadata.name, roleRef.name]
        options: { delimiter: ":", index: 1 }
      # Kustomize cannot tell which account is meant when one build holds two deployments.
      - select: { kind: ClusterRoleBinding }
        fieldPaths: [subjects.0.namespace]
        options: { create: true }
