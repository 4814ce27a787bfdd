# kubectl apply -k manifests/examples/elastic-torchrun
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- checkpoints.yaml
- job.yaml  # or pytorchjob.yaml
configMapGenerator:
- name: elastic-torchrun-script
  files: [train.py]
  options: {disableNameSuffixHash: true}
