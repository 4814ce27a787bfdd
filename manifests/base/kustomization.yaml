# In the order that they are applied: the webhook configuration comes after what serves it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- queuepolicy-crd.yaml
- capacitypool-crd.yaml
- usagerecord-crd.yaml
- priority-class.yaml
- dry-run-policy.yaml
- node-policy.yaml
- annotation-policy.yaml
- label-warnings.yaml
- controller-rbac.yaml
- webhooks-rbac.yaml
- user-roles.yaml
- positions.yaml
- controller.yaml
- webhooks.yaml
- webhook-configuration.yaml
