# The controller's rights while it only observes. It has the full role's name, so the full install replaces it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-controller
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [nodes, pods, namespaces, limitranges, resourcequotas, persistentvolumeclaims, persistentvolumes]
  verbs: &read [list, watch]
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes], verbs: *read}
- {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates], verbs: *read}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: *read}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: *read}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: *read}
- {apiGroups: [batch], resources: [jobs], verbs: *read}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: *read}
- {apiGroups: [kubeflow.org], resources: [mpijobs, pytorchjobs], verbs: *read}
- {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: *read}
- {apiGroups: [tidegate.io], resources: [queuepolicies, capacitypools], verbs: *read}
- {apiGroups: [tidegate.io], resources: [queuepolicies/status, capacitypools/status], verbs: [patch]}
- {apiGroups: [tidegate.io], resources: [usagerecords], verbs: [list, create, patch, deletecollection]}
