# No image is published. Build one from the Dockerfile, and name it here.
image:
  repository: tidegate
  tag: ""  # Default: the chart's appVersion.
  digest: ""  # In place of the tag.
  pullPolicy: ""  # Default: Kubernetes's own.
imagePullSecrets: []  # As in a pod: [{name: registry}], in tidegate-system

# Only record: no webhooks, and no right to change a job or pod.
observe: false

# Each key is laid over the Deployment's own: replicas, resources, nodeSelector, tolerations, affinity, env
# and extraArgs, such as [--usage-days, "30"]. resources replaces both the requests and the limits.
controller: {}
webhooks: {}

# The API server calls https://HOST:PORT instead of the Service.
webhookUrl: ""

# cert-manager issues the webhooks' certificate.
certManager:
  enabled: false

# Scraping, alerts and a dashboard. Needs the Prometheus Operator's CRDs.
monitoring:
  enabled: false
  labels: {}  # By which your Prometheus selects the PodMonitor and the PrometheusRule.

# Uninstalling hands every job back to its operator. Without that, waiting jobs stay suspended.
releaseOnUninstall: true
