# The whole install, with cert-manager issuing the webhooks' certificate and writing the caBundle.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../base
- certificates.yaml
patches:
- target: {kind: MutatingWebhookConfiguration, name: tidegate}
  patch: |
    - op: add
      path: /metadata/annotations/cert-manager.io~1inject-ca-from
      value: tidegate-system/tidegate-webhooks-ca
- target: {kind: Deployment, name: tidegate-webhooks}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --cert-dir}
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: /etc/tidegate/tls}
    - op: add
      path: /spec/template/spec/containers/0/volumeMounts/-
      value: {name: tls, mountPath: /etc/tidegate/tls, readOnly: true}
    - op: add
      path: /spec/template/spec/volumes/-
      value: {name: tls, secret: {secretName: tidegate-webhooks-serving}}
# The webhooks now need neither a Secret of their own nor any right to their configuration.
- target: {kind: ClusterRole, name: tidegate-webhooks}
  patch: |
    - {op: test, path: /rules/5/resources, value: [mutatingwebhookconfigurations]}
    - {op: remove, path: /rules/5}
- target: {kind: "(Secret|Role|RoleBinding)", name: "tidegate-webhooks(-tls)?"}
  patch: |
    $patch: delete
    apiVersion: v1
    kind: Any
    metadata: {name: any}
