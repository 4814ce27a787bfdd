# The label goes on the pod template. Each replica is a gang of one, and one that is preempted comes back.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embedder
spec:
  replicas: 2
  selector:
    matchLabels: {app: embedder}
  template:
    metadata:
      labels:
        app: embedder
        tidegate.io/queue: research
    spec:
      containers:
      - name: server
        image: training:1.0
        command: [python, serve.py]
        resources:
          limits: {nvidia.com/gpu: 1}
