# The webhooks fill this with their certificate. It has no data here, so applying it again keeps theirs.
apiVersion: v1
kind: Secret
metadata:
  name: tidegate-webhooks-tls
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
type: Opaque
---
apiVersion: v1
kind: Service
metadata:
  name: tidegate-webhooks
  namespace: tidegate-system
  labels: &labels
    app.kubernetes.io/name: tidegate
    app.kubernetes.io/component: webhooks
spec:
  selector: *labels
  ports:
  - {name: https, port: 443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tidegate-webhooks
  namespace: tidegate-system
  labels: &labels
    app.kubernetes.io/name: tidegate
    app.kubernetes.io/component: webhooks
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: *labels
  template:
    metadata:
      labels:
        <<: *labels
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: tidegate-webhooks
      priorityClassName: tidegate-system
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux}
      topologySpreadConstraints:
      # The replicas of one version share a node only if every other is tainted, or there is no other.
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
        nodeTaintsPolicy: Honor
        labelSelector: {matchLabels: *labels}
        matchLabelKeys: [pod-template-hash]
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector: {matchLabels: *labels}
        matchLabelKeys: [pod-template-hash]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: webhooks
        image: tidegate:0.1.0
        args: [webhooks, --listen, "[::]:9443", --metrics-listen, "[::]:8080"]
        ports:
        - {name: https, containerPort: 9443}
        - {name: metrics, containerPort: 8080}
        startupProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          periodSeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 5
          timeoutSeconds: 3
        # Keep serving until the API servers have seen this pod leave the Service.
        lifecycle:
          preStop:
            sleep: {seconds: 5}
        resources:
          requests: {cpu: 200m, memory: 128Mi}
          limits: {memory: 512Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 16Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tidegate-webhooks
  namespace: tidegate-system
  labels: &labels
    app.kubernetes.io/name: tidegate
    app.kubernetes.io/component: webhooks
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: *labels
