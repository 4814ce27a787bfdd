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
  variables:
  # It sleeps in Tidegate's namespace, and is given no privileges and no credentials.
  - name: isPlaceholder
    expression: >-
      request.namespace == 'tidegate-system' &&
      object.metadata.?labels.orValue({}).all(key, !key.startsWith('app.kubernetes.io/')) &&
      object.spec.?priorityClassName.orValue('') == 'tidegate-placeholder' &&
      object.spec.?serviceAccountName.orValue('default') == 'default' &&
      !object.spec.?automountServiceAccountToken.orValue(true) &&
      !has(object.spec.volumes) && !has(object.spec.initContainers) && !has(object.spec.nodeName) &&
      !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
      object.spec.containers.all(c, c.?command.orValue([]) == ['sleep', 'infinity'] &&
      !c.?securityContext.?allowPrivilegeEscalation.orValue(true) && !c.?securityContext.?capabilities.?add.hasValue() &&
      !has(c.envFrom) && c.?env.orValue([]).all(e, !has(e.valueFrom)))
  validations:
  - expression: request.?dryRun.orValue(false) || variables.isPlaceholder
    message: Tidegate's controller may create a pod only as a dry run, or as a placeholder in tidegate-system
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
