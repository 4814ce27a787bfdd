# Rented nodes that scale from zero, and spot nodes for elastic jobs to grow onto. The labels are GKE's.
apiVersion: tidegate.io/v1alpha1
kind: CapacityPool
metadata:
  name: on-demand
spec:
  nodeSelector:
    matchLabels: {cloud.google.com/gke-nodepool: h100}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  autoscaling:
    maxNodes: 16
    node:
      allocatable: {nvidia.com/gpu: 8, cpu: 200, memory: 1800Gi}
      taints:
      - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
---
apiVersion: tidegate.io/v1alpha1
kind: CapacityPool
metadata:
  name: spot
spec:
  nodeSelector:
    matchLabels: {cloud.google.com/gke-nodepool: h100-spot, cloud.google.com/gke-spot: "true"}
  tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: cloud.google.com/gke-spot, operator: Exists}
  autoscaling:
    maxNodes: 8
    node:
      allocatable: {nvidia.com/gpu: 8, cpu: 200, memory: 1800Gi}
      taints:
      - {key: nvidia.com/gpu, value: present, effect: NoSchedule}
    spareWorkers: {addNodes: true}
---
apiVersion: tidegate.io/v1alpha1
kind: QueuePolicy
metadata:
  name: rented
spec:
  namespaceSelector: {}
  quotas:
  - {pool: on-demand, guaranteed: {nodes: 4}}
  - {pool: spot, spareOnly: true}
