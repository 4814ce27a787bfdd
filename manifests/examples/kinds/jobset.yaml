# One gang of three pods. The learners start when the replay buffer is ready.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: agent
  labels:
    tidegate.io/queue: research
spec:
  successPolicy: {operator: All, targetReplicatedJobs: [learner]}
  replicatedJobs:
  - name: buffer
    template:
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: buffer
              image: training:1.0
              command: [python, buffer.py]
  - name: learner
    dependsOn:
    - {name: buffer, status: Ready}
    template:
      spec:
        parallelism: 2
        completions: 2
        template:
          spec:
            restartPolicy: Never
            containers:
            - name: trainer
              image: training:1.0
              command: [python, train.py]
              resources:
                limits: {nvidia.com/gpu: 8}
