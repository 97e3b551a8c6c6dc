apiVersion: v1
kind: ServiceAccount
metadata:
  name: stowage-node
---
# Only for the warning on a broken mount's pods and claim. Mounting needs no API server.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-node
rules:
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-node
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: stowage-node
subjects:
  - kind: ServiceAccount
    name: stowage-node
