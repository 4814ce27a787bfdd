# All three fail closed, and the API server calls them only for objects that have opted in.
# caBundle is absent, so applying this again keeps the one that the webhooks wrote.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: tidegate
  labels: {app.kubernetes.io/name: tidegate}
  annotations:
    # Or AKS adds to each namespaceSelector and owns it from then on, so that the next apply conflicts.
    admissions.enforcer/disabled: "true"
webhooks:
- name: mpijobs.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /mpijobs}
  rules:
  - {apiGroups: [kubeflow.org], apiVersions: [v2beta1], resources: [mpijobs], operations: [CREATE, UPDATE], scope: Namespaced}
  matchConditions:
  # An objectSelector cannot say "either label".
  - name: has-queue-or-state-label
    expression: >-
      [object, oldObject].exists(job, job != null && has(job.metadata.labels) &&
      ('tidegate.io/queue' in job.metadata.labels || 'tidegate.io/state' in job.metadata.labels))
  - &notTheController
    name: not-the-controller
    expression: request.userInfo.username != 'system:serviceaccount:tidegate-system:tidegate-controller'
  # The stored object decides: the API server has not yet checked the timestamp in the incoming one.
  - name: not-being-deleted
    expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
  # The write must set or change the annotation: one left from an earlier release exempts nothing.
  - name: not-an-authorized-release
    expression: >-
      !(oldObject != null &&
      object.metadata.?annotations[?'tidegate.io/released'].hasValue() &&
      object.metadata.?annotations[?'tidegate.io/released'] != oldObject.metadata.?annotations[?'tidegate.io/released'] &&
      authorizer.requestResource.check('release').allowed())
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: mpijobs-default-queue.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /mpijobs-default-queue}
  rules:
  - {apiGroups: [kubeflow.org], apiVersions: [v2beta1], resources: [mpijobs], operations: [CREATE], scope: Namespaced}
  namespaceSelector:
    matchExpressions:
    - {key: tidegate.io/default-queue, operator: Exists}
  matchConditions:
  - *notTheController
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: pods.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /pods}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  objectSelector:
    matchLabels: {tidegate.io/managed: "true"}
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
