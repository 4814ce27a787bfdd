# RBAC cannot tell a dry run from a real write, so this narrows the controller's right to create pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-dry-runs-only
  labels: {app.kubernetes.io/name: tidegate}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
  matchConditions:
  - name: the-controller
    expression: request.userInfo.username == 'system:serviceaccount:tidegate-system:tidegate-controller'
  validations:
  - expression: request.?dryRun.orValue(false)
    message: Tidegate's controller may create a pod only as a dry run
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-dry-runs-only
  labels: {app.kubernetes.io/name: tidegate}
spec:
  policyName: tidegate-dry-runs-only
  validationActions: [Deny]
