# The old provisioner kept each CHAP Secret in its claim's namespace. RBAC cannot match a name by pattern, so this
# allows deleting any Secret: remove it once the last old PV is gone. Without it, those Secrets are left behind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: stowage-legacy-chap-secrets
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: stowage-legacy-chap-secrets
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: stowage-legacy-chap-secrets
subjects:
  - kind: ServiceAccount
    name: stowage
