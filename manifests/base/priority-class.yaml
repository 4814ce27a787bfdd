# Not system-cluster-critical, which some clusters allow only in kube-system.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
value: 1000000000
description: For Tidegate's own pods. No managed MPIJob can start while they are down.
---
# Below ordinary pods, and above the -10 at which Cluster Autoscaler stops adding nodes.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: tidegate-placeholder
  labels: {app.kubernetes.io/name: tidegate}
value: -5
preemptionPolicy: Never
description: For the pods by which Tidegate asks an autoscaler for nodes.
