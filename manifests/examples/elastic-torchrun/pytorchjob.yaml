# The same as job.yaml, for Kubeflow's training operator. The range is that of elasticPolicy.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: elastic-torchrun
  labels:
    tidegate.io/queue: research
spec:
  nprocPerNode: "2"
  elasticPolicy: {minReplicas: 2, maxReplicas: 4}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: ExitCode
      template:
        spec:
          containers:
          - name: pytorch
            image: pytorch:2
            command: [torchrun, /app/train.py]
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
