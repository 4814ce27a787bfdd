# Part of the standard view role, and so of edit and admin. A RoleBinding grants only the jobs, whose
# status says why each waits. The policies are cluster-scoped: see examples/queue-readers.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-view
  labels:
    app.kubernetes.io/name: tidegate
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [get, list, watch]
- apiGroups: [kubeflow.org]
  resources: [mpijobs, pytorchjobs]
  verbs: [get, list, watch]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get, list, watch]
- apiGroups: [tidegate.io]
  resources: [queuepolicies, capacitypools]
  verbs: [get, list, watch]
---
# Unbound. Shows how full queues and pools are, and nobody's jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-queue-reader
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [tidegate.io]
  resources: [queuepolicies, capacitypools]
  verbs: [get, list, watch]
---
# Unbound. For `tidegate nodes`, `explain -f` and all of `tidegate web`. It shows every namespace's pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-cluster-reader
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [nodes, pods, events, namespaces, limitranges, resourcequotas, persistentvolumeclaims, persistentvolumes]
  verbs: &read [get, list, watch]
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes], verbs: *read}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates], verbs: *read}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *read}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *read}
- {apiGroups: [batch], resources: [jobs], verbs: *read}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
- {apiGroups: [kubeflow.org], resources: [mpijobs, pytorchjobs], verbs: *read}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: *read}
- {apiGroups: [tidegate.io], resources: [queuepolicies, capacitypools, usagerecords], verbs: *read}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tidegate-controller], verbs: [get]}
---
# Unbound. For `tidegate usage` and `trace`. It shows the name, size and user of every namespace's jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-usage-reader
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [tidegate.io]
  resources: [usagerecords]
  verbs: [get, list]
---
# Unbound. For `tidegate pause --hold`, and for lifting a hold. It gives no right to the jobs themselves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-hold
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [tidegate.io]
  resources: [queuepolicies]
  verbs: [hold]
---
# Unbound. For `tidegate release`: whoever has the verb release can take a job past its queue's quota.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-release
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [release, get, list, patch]
- apiGroups: [kubeflow.org]
  resources: [mpijobs, pytorchjobs]
  verbs: [release, get, list, patch]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [release, get, list, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [release, get, list, patch, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [release, get, list, patch, delete]
# A Job's template can be unlabelled only once its start time is cleared.
- apiGroups: [batch]
  resources: [jobs/status]
  verbs: [patch]
# Or a released job would hold its Kueue quota for as long as the controller is down.
- apiGroups: [kueue.x-k8s.io]
  resources: [workloads]
  verbs: [list, delete]
