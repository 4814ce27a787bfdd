# Every node reads the checkpoint, so name a storageClassName that offers ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
