# What `tidegate manifests --observe` and the chart take from the base. They add role.yaml, give the controller
# --observe, and take its PriorityClass away, so that it preempts nobody.
files:
- namespace.yaml
- queuepolicy-crd.yaml
- capacitypool-crd.yaml
- usagerecord-crd.yaml
- controller-rbac.yaml
- user-roles.yaml
- controller.yaml
without:
- ClusterRole/tidegate-controller
- ClusterRole/tidegate-hold
- ClusterRole/tidegate-release
