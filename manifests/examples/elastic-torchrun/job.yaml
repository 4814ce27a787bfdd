# Trains on 2 to 4 nodes, as capacity allows. Tidegate reads that range from the torchrun call, and sets
# parallelism and completions itself. Replace the image with one of yours that has PyTorch.
apiVersion: batch/v1
kind: Job
metadata:
  name: elastic-torchrun
  labels:
    tidegate.io/queue: research
spec:
  completionMode: Indexed
  parallelism: 2
  completions: 2
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: trainer
        image: pytorch:2
        command: [torchrun, "--nnodes=2:4", --nproc-per-node=2, /app/train.py]
        resources:
          limits: {nvidia.com/gpu: 2}
        volumeMounts:
        - {name: script, mountPath: /app}
        - {name: checkpoints, mountPath: /checkpoints}
      volumes:
      - name: script
        configMap: {name: elastic-torchrun-script}
      - name: checkpoints
        persistentVolumeClaim: {claimName: checkpoints}
