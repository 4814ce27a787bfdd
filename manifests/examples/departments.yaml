# A department with two teams. Its idle guarantee goes to them first, and they take turns by their recent use.
apiVersion: tidegate.io/v1alpha1
kind: QueuePolicy
metadata:
  name: nlp
spec:
  namespaceSelector: {}
  quotas:
  - guaranteed: {nodes: 24}
    limit: {nodes: 48}
  fairShare: {halfLife: 72h}
---
apiVersion: tidegate.io/v1alpha1
kind: QueuePolicy
metadata:
  name: language
spec:
  parent: nlp
  namespaceSelector: {}
  quotas:
  - guaranteed: {nodes: 12}
    perUser: {nodes: 8}
  weight: 2
  fairShare: {}    # among its users
---
apiVersion: tidegate.io/v1alpha1
kind: QueuePolicy
metadata:
  name: speech
spec:
  parent: nlp
  namespaceSelector: {}
  quotas:
  - guaranteed: {nodes: 4}
  maxJobsPerUser: 8
