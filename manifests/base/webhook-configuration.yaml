# All of these fail closed, and the API server calls them only for objects that have opted in.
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
  - &notBeingDeleted
    name: not-being-deleted
    expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp)
  # The write must set or change the annotation: one left from an earlier release exempts nothing.
  - &notARelease
    name: not-an-authorized-release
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
# The other kinds.
- name: jobs.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /jobs}
  rules:
  - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE, UPDATE], scope: Namespaced}
  - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE, UPDATE], scope: Namespaced}
  - {apiGroups: [kubeflow.org], apiVersions: [v1], resources: [pytorchjobs, mpijobs], operations: [CREATE, UPDATE], scope: Namespaced}
  - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [CREATE, UPDATE], scope: Namespaced}
  matchPolicy: Exact
  namespaceSelector: &notSystem
    matchExpressions:
    - &notASystemNamespace
      key: kubernetes.io/metadata.name
      operator: NotIn
      values: [kube-system, kube-public, kube-node-lease, tidegate-system]
  objectSelector: &hasQueueLabel
    matchExpressions:
    - {key: tidegate.io/queue, operator: Exists}
  matchConditions:
  - *notTheController
  - *notBeingDeleted
  # Only the top owner is admitted.
  - &topOwner
    name: top-owner
    expression: >-
      (oldObject != null && oldObject.metadata.?labels[?'tidegate.io/state'].hasValue()) ||
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.apiVersion.split('/')[0] + '/' + owner.kind in [
      'batch/Job', 'jobset.x-k8s.io/JobSet', 'kubeflow.org/MPIJob', 'kubeflow.org/PyTorchJob', 'trainer.kubeflow.org/TrainJob'])
  # One that had the label before its kind was governed stays out of the webhooks' way.
  - &notLeftUnmanaged
    name: not-left-unmanaged
    expression: >-
      oldObject == null || !oldObject.metadata.?labels[?'tidegate.io/queue'].hasValue() ||
      [object, oldObject].exists(job, job.metadata.?labels[?'tidegate.io/state'].hasValue())
  - *notARelease
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: plain-pods.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /plain-pods}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE], scope: Namespaced}
  namespaceSelector: *notSystem
  objectSelector: *hasQueueLabel
  matchConditions:
  - *notTheController
  - *notBeingDeleted
  - *topOwner
  - *notLeftUnmanaged
  # Network plugins and other controllers write to running pods, and must not need the webhooks for that.
  - name: touches-what-is-tidegates
    expression: >-
      oldObject == null || object.spec.?schedulingGates != oldObject.spec.?schedulingGates ||
      [[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
      [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]].exists(pair,
      pair.exists(side, side.exists(key, key.startsWith('tidegate.io/') && pair[0][?key] != pair[1][?key])))
  - *notARelease
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: all-kinds.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /all-kinds}
  rules:
  - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [CREATE], scope: Namespaced}
  - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE], scope: Namespaced}
  - {apiGroups: [kubeflow.org], apiVersions: [v1], resources: [pytorchjobs, mpijobs], operations: [CREATE], scope: Namespaced}
  - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [CREATE], scope: Namespaced}
  matchPolicy: Exact
  namespaceSelector: &takesAllKinds
    matchLabels: {tidegate.io/all-kinds: "true"}
    matchExpressions:
    - {key: tidegate.io/default-queue, operator: Exists}
    - *notASystemNamespace
  matchConditions:
  - *notTheController
  - *topOwner
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: all-kinds-pods.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /all-kinds}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  namespaceSelector: *takesAllKinds
  matchConditions:
  - *notTheController
  - *topOwner
  - name: not-a-part-of-its-node
    expression: "!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind in ['DaemonSet', 'Node'])"
  - name: asks-for-accelerators-or-is-in-a-group
    expression: >-
      object.metadata.?labels[?'tidegate.io/pod-group'].hasValue() || has(object.spec.resourceClaims) ||
      (object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(container,
      container.?resources.?limits.orValue({}).exists(name, name.contains('/') && container.resources.limits[name] != '0'))
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: members.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /members}
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  namespaceSelector: *notSystem
  objectSelector:
    matchExpressions:
    - {key: tidegate.io/member-of, operator: In, values: [Job, JobSet, MPIJobV1, PyTorchJob, TrainJob]}
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
- name: trainjob-jobsets.tidegate.io
  clientConfig:
    service: {namespace: tidegate-system, name: tidegate-webhooks, port: 443, path: /trainjob-jobsets}
  rules:
  - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE, UPDATE], scope: Namespaced}
  namespaceSelector: *notSystem
  objectSelector:
    matchLabels: {tidegate.io/member-of: TrainJob}
  matchConditions:
  - *notBeingDeleted
  - name: keeps-the-mark
    expression: object.metadata.?labels[?'tidegate.io/member-of'].hasValue()
  admissionReviewVersions: [v1]
  failurePolicy: Fail
  sideEffects: None
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 10
