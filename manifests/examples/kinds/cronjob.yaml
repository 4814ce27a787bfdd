# The label goes on the Job's template. Each Job is queued when it is due.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
spec:
  schedule: 0 2 * * *
  concurrencyPolicy: Forbid
  jobTemplate:
    metadata:
      labels:
        tidegate.io/queue: research
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
          - name: trainer
            image: training:1.0
            command: [python, evaluate.py]
            resources:
              limits: {nvidia.com/gpu: 1}
