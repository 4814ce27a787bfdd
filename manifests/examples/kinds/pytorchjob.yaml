# A rigid gang of two nodes. For an elastic one, see ../elastic-torchrun.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
  labels:
    tidegate.io/queue: research
spec:
  pytorchReplicaSpecs:
    Master: &node
      replicas: 1
      restartPolicy: Never
      template:
        spec:
          containers:
          - name: pytorch
            image: training:1.0
            command: [torchrun, train.py]
            resources:
              limits: {nvidia.com/gpu: 8}
    Worker: *node
