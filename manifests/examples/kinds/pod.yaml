# A gang of one. If it is preempted it is deleted, and nothing brings it back.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels:
    tidegate.io/queue: research
spec:
  restartPolicy: Never
  containers:
  - name: notebook
    image: training:1.0
    command: [jupyter, lab]
    resources:
      limits: {nvidia.com/gpu: 1}
