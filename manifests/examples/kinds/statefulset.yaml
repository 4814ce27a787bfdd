# With a group's name and size, the replicas are one gang. Without, each is a gang of one.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shards
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: shards}
  template:
    metadata:
      labels:
        app: shards
        tidegate.io/queue: research
        tidegate.io/pod-group: shards
      annotations:
        tidegate.io/pod-group-size: "2"
    spec:
      containers:
      - name: server
        image: training:1.0
        command: [python, serve.py]
        resources:
          limits: {nvidia.com/gpu: 8}
