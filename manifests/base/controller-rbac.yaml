apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidegate-controller
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-controller
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [nodes, namespaces, limitranges, resourcequotas, persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [tidegate.io]
  resources: [queuepolicies, capacitypools]
  verbs: [list, watch]
- apiGroups: [tidegate.io]
  resources: [queuepolicies/status, capacitypools/status]
  verbs: [patch]
- apiGroups: [tidegate.io]
  resources: [usagerecords]
  verbs: [list, create, patch, deletecollection]
# patch pins a pod and lifts its gate; delete stops one, or removes one that is left behind.
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, patch, delete]
# Dry runs show what admission adds to a job's pods. The policy tidegate-dry-runs-only refuses a real create,
# except of a placeholder.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, patch]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [get, list, watch, patch]
- apiGroups: [kubeflow.org]
  resources: [mpijobs, pytorchjobs]
  verbs: [get, list, watch, patch]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get, list, watch, patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, list, watch]
# For pools with autoscaling. The policy tidegate-keeps-nodes-only narrows the first to three annotations.
- apiGroups: [""]
  resources: [nodes]
  verbs: [patch]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [list, create, delete]
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [list, create, delete]
# For queues whose quota Kueue owns. These grant nothing where Kueue is not installed.
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads/status]
  verbs: [patch]
- apiGroups: [kueue.x-k8s.io]
  resources: [localqueues, clusterqueues, resourceflavors]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate-controller
  labels: {app.kubernetes.io/name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidegate-controller}
subjects:
- {kind: ServiceAccount, name: tidegate-controller, namespace: tidegate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate-controller
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [tidegate-controller]
  verbs: [get, list, watch, update, patch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [tidegate-positions]
  verbs: [get, patch]
# RBAC cannot limit create to one name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate-controller
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tidegate-controller}
subjects:
- {kind: ServiceAccount, name: tidegate-controller, namespace: tidegate-system}
