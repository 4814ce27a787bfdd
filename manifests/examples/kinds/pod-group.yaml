# Two pods that start together or not at all.
apiVersion: v1
kind: Pod
metadata:
  name: pair-actor
  labels:
    tidegate.io/queue: research
    tidegate.io/pod-group: pair
  annotations:
    tidegate.io/pod-group-size: "2"
spec:
  restartPolicy: Never
  containers:
  - name: actor
    image: training:1.0
    command: [python, act.py]
    resources:
      limits: {nvidia.com/gpu: 4}
---
apiVersion: v1
kind: Pod
metadata:
  name: pair-learner
  labels:
    tidegate.io/queue: research
    tidegate.io/pod-group: pair
  annotations:
    tidegate.io/pod-group-size: "2"
spec:
  restartPolicy: Never
  containers:
  - name: learner
    image: training:1.0
    command: [python, learn.py]
    resources:
      limits: {nvidia.com/gpu: 8}
