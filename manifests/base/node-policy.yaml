# RBAC cannot limit a patch to some fields, so this narrows the controller's right to patch nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-keeps-nodes-only
  labels: {app.kubernetes.io/name: tidegate}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
  - name: the-controller
    expression: request.userInfo.username == 'system:serviceaccount:tidegate-system:tidegate-controller'
  variables:
  - {name: now, expression: "object.metadata.?annotations.orValue({})"}
  - {name: was, expression: "oldObject.metadata.?annotations.orValue({})"}
  - name: marks
    expression: "['tidegate.io/kept', 'cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']"
  validations:
  - expression: >-
      object.?spec == oldObject.?spec && object.metadata.?labels == oldObject.metadata.?labels &&
      object.metadata.?finalizers == oldObject.metadata.?finalizers &&
      object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
      variables.now.all(key, key in variables.marks || variables.now[?key] == variables.was[?key]) &&
      variables.was.all(key, key in variables.marks || key in variables.now)
    message: Tidegate's controller may change only the annotations that keep an autoscaler from removing a node
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-keeps-nodes-only
  labels: {app.kubernetes.io/name: tidegate}
spec:
  policyName: tidegate-keeps-nodes-only
  validationActions: [Deny]
