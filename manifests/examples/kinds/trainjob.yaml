# For Kubeflow Trainer, with the runtime that comes with it.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: pretrain
  labels:
    tidegate.io/queue: research
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    image: training:1.0
    command: [torchrun, train.py]
    numNodes: 2
    resourcesPerNode:
      limits: {nvidia.com/gpu: 8}
