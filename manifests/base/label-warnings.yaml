# Warns whoever puts the queue label where it does nothing. The API server does this itself, and refuses nothing.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-unsupported-kinds
  labels: {app.kubernetes.io/name: tidegate}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions:
      - {key: tidegate.io/queue, operator: Exists}
    resourceRules:
    - {apiGroups: ["*"], apiVersions: ["*"], resources: ["*"], operations: [CREATE, UPDATE]}
  matchConditions:
  - name: newly-labelled-by-a-person
    expression: >-
      object.metadata.?labels[?'tidegate.io/queue'].hasValue() &&
      (oldObject == null || !oldObject.metadata.?labels[?'tidegate.io/queue'].hasValue()) &&
      !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
  variables:
  - name: governed
    expression: >-
      request.resource.group + '/' + request.resource.resource in ['/pods', 'batch/jobs', 'jobset.x-k8s.io/jobsets',
      'kubeflow.org/mpijobs', 'kubeflow.org/pytorchjobs', 'trainer.kubeflow.org/trainjobs']
  # A tool may put the label on all that goes with a job, such as its ConfigMap and its Service.
  - name: makesNoPods
    expression: >-
      !has(object.spec) || (request.resource.group == '' && !(request.kind.kind in ['Namespace', 'ReplicationController']))
  - name: passesItOn
    expression: >-
      object.?spec.?template.?metadata.?labels[?'tidegate.io/queue'].hasValue() ||
      object.?spec.?jobTemplate.?metadata.?labels[?'tidegate.io/queue'].hasValue()
  validations:
  - expression: variables.governed || variables.makesNoPods || variables.passesItOn
    messageExpression: >-
      'tidegate.io/queue does nothing on a ' + request.kind.kind + '; ' + {
      'CronJob': 'put it in spec.jobTemplate.metadata.labels',
      'Namespace': 'write tidegate.io/default-queue'}[?request.kind.kind].orValue(
      'put it in the labels of its pod templates')
  - expression: >-
      !variables.governed || object.metadata.?labels[?'tidegate.io/state'].hasValue() ||
      !(request.namespace in ['kube-system', 'kube-public', 'kube-node-lease', 'tidegate-system'])
    message: tidegate.io/queue does nothing in a system namespace; use another namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-unsupported-kinds
  labels: {app.kubernetes.io/name: tidegate}
spec:
  policyName: tidegate-unsupported-kinds
  validationActions: [Warn]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tidegate-labelled-templates
  labels: {app.kubernetes.io/name: tidegate}
spec:
  failurePolicy: Ignore
  matchConstraints:
    objectSelector:
      matchExpressions:
      - {key: tidegate.io/queue, operator: DoesNotExist}
    resourceRules:
    - {apiGroups: [batch], apiVersions: [v1], resources: [jobs, cronjobs], operations: [CREATE]}
    - {apiGroups: [jobset.x-k8s.io], apiVersions: [v1alpha2], resources: [jobsets], operations: [CREATE]}
    - {apiGroups: [kubeflow.org], apiVersions: [v1, v2beta1], resources: [mpijobs, pytorchjobs], operations: [CREATE]}
  matchConditions:
  - name: made-by-a-person
    expression: "!has(object.metadata.ownerReferences)"
  variables:
  - name: replicas
    expression: object.?spec.?mpiReplicaSpecs.or(object.?spec.?pytorchReplicaSpecs).orValue({})
  - name: holders
    expression: >-
      [object.?spec.orValue({})] + variables.replicas.map(role, variables.replicas[role]) +
      object.?spec.?replicatedJobs.orValue([]).map(job, job.?template.?spec.orValue({}))
  validations:
  - expression: "!variables.holders.exists(each, each.?template.?metadata.?labels[?'tidegate.io/queue'].hasValue())"
    message: tidegate.io/queue does nothing in a job's pod template; put it in the job's own metadata.labels
  # A Job with no labels of its own is given its pod template's.
  - expression: >-
      !object.?spec.?jobTemplate.?spec.?template.?metadata.?labels[?'tidegate.io/queue'].hasValue() ||
      object.spec.jobTemplate.?metadata.?labels.optMap(labels, 'tidegate.io/queue' in labels).orValue(true)
    message: tidegate.io/queue does nothing in a CronJob's pod template; put it in spec.jobTemplate.metadata.labels
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tidegate-labelled-templates
  labels: {app.kubernetes.io/name: tidegate}
spec:
  policyName: tidegate-labelled-templates
  validationActions: [Warn]
