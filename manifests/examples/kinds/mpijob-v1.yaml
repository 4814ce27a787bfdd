# The training operator's MPIJob. For mpi-operator's, see ../rigid-mpirun.yaml.
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: allreduce
  labels:
    tidegate.io/queue: research
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
          - name: launcher
            image: training:1.0
            command: [mpirun, --allow-run-as-root, -np, "16", python, train.py]
    Worker:
      replicas: 2
      template:
        spec:
          containers:
          - name: worker
            image: training:1.0
            command: [sleep, infinity]
            resources:
              limits: {nvidia.com/gpu: 8}
