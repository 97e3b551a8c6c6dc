apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stowage-storage-capacity
rules:
  - apiGroups: [storage.k8s.io]
    resources: [csistoragecapacities]
    verbs: [list, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stowage-storage-capacity
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: stowage-storage-capacity
subjects:
  - kind: ServiceAccount
    name: stowage
