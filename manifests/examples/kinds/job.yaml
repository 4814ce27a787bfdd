# A sweep of twenty tasks, four at a time. As the tasks run out, it holds fewer GPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  labels:
    tidegate.io/queue: research
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 20
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: trainer
        image: training:1.0
        command: [python, train.py, --trial, $(JOB_COMPLETION_INDEX)]
        resources:
          limits: {nvidia.com/gpu: 1}
