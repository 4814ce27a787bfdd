apiVersion: v1
kind: ServiceAccount
metadata:
  name: tidegate-webhooks
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-webhooks
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
- apiGroups: [jobset.x-k8s.io]
  resources: [jobsets]
  verbs: [get]
- apiGroups: [kubeflow.org]
  resources: [mpijobs, pytorchjobs]
  verbs: [get]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get]
# To keep caBundle current. Keep this rule last: the cert-manager overlay removes it by position.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [tidegate]
  verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate-webhooks
  labels: {app.kubernetes.io/name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidegate-webhooks}
subjects:
- {kind: ServiceAccount, name: tidegate-webhooks, namespace: tidegate-system}
---
# For the warnings at submit, and to check delegates. Without these rights there are no warnings, and only a job
# that names another user is refused.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tidegate-webhooks-warnings
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [tidegate.io]
  resources: [queuepolicies, capacitypools]
  verbs: [get, list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [get, list, watch]
- apiGroups: [node.k8s.io]
  resources: [runtimeclasses]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tidegate-webhooks-warnings
  labels: {app.kubernetes.io/name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidegate-webhooks-warnings}
subjects:
- {kind: ServiceAccount, name: tidegate-webhooks, namespace: tidegate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tidegate-webhooks
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
rules:
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [tidegate-webhooks-tls]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tidegate-webhooks
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tidegate-webhooks}
subjects:
- {kind: ServiceAccount, name: tidegate-webhooks, namespace: tidegate-system}
