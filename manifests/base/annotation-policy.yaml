# The API server checks these itself, so they also hold for the writes that skip the webhooks.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-users-and-holds
  labels: {app.kubernetes.io/name: tidegate}
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchExpressions:
      - {key: tidegate.io/state, operator: Exists}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs], operations: [UPDATE]}
    - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [UPDATE]}
    - {apiGroups: [kubeflow.org], apiVersions: [v1, v2beta1], resources: [mpijobs, pytorchjobs], operations: [UPDATE]}
    - {apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], resources: [trainjobs], operations: [UPDATE]}
  matchConditions:
  - name: not-the-controller
    expression: request.userInfo.username != 'system:serviceaccount:tidegate-system:tidegate-controller'
  variables:
  - {name: now, expression: "object.metadata.?annotations.orValue({})"}
  - {name: was, expression: "oldObject.metadata.?annotations.orValue({})"}
  - {name: queue, expression: "oldObject.metadata.?labels[?'tidegate.io/queue'].orValue('')"}
  - name: leavesTheHold
    expression: >-
      variables.now[?'tidegate.io/hold'] == variables.was[?'tidegate.io/hold'] &&
      (!('tidegate.io/hold' in variables.was) ||
      (variables.now[?'tidegate.io/paused'] == variables.was[?'tidegate.io/paused'] &&
      object.metadata.?labels[?'tidegate.io/queue'].orValue(variables.queue) == variables.queue))
  validations:
  - expression: >-
      !('tidegate.io/user' in variables.now) || variables.now[?'tidegate.io/user'] == variables.was[?'tidegate.io/user']
    message: tidegate.io/user says who submitted the job, and cannot change; submit the job again as that user
    reason: Forbidden
  - expression: >-
      variables.leavesTheHold ||
      authorizer.group('tidegate.io').resource('queuepolicies').name(variables.queue).check('hold').allowed()
    message: >-
      only an administrator of its queue may hold a job, or resume or move one that is held; ask one who has
      the ClusterRole tidegate-hold
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-users-and-holds
  labels: {app.kubernetes.io/name: tidegate}
spec:
  policyName: tidegate-users-and-holds
  validationActions: [Deny]
