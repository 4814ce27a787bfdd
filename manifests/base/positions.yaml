# The controller writes the order of waiting jobs here, so that a user who may not list other people's jobs
# still sees their position. It holds only digests. It has no data here, so applying it again keeps those.
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-positions
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate-positions
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [tidegate-positions]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate-positions
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tidegate-positions}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
