{{- /*
Runs `tidegate release --all` twice. If the first fails, nothing is uninstalled. The second is for jobs that were
submitted in between; by then the chart's roles, and perhaps its namespace, have gone.
*/ -}}
{{- if and .Values.releaseOnUninstall (not .Values.observe) -}}
{{- $rules := list -}}
{{- range (include "tidegate.read" (dict "root" . "directory" "base/" "files" (list "user-roles.yaml")) | fromYaml).objects -}}
  {{- if eq .metadata.name "tidegate-release" }}{{ $rules = .rules }}{{ end -}}
{{- end -}}
{{- $container := dict "name" "release" "args" (list "release" "--all") "terminationMessagePolicy" "FallbackToLogsOnError" -}}
{{- $pod := dict "restartPolicy" "Never" "serviceAccountName" "tidegate-uninstall" "containers" (list $container) -}}
{{- $controller := first (include "tidegate.read" (dict "root" . "directory" "base/" "files" (list "controller.yaml")) | fromYaml).objects -}}
{{- $like := $controller.spec.template.spec -}}
{{- $_ := merge $pod (pick $like "securityContext" "nodeSelector" "volumes" "enableServiceLinks") -}}
{{- $_ := merge $container (pick (first $like.containers) "securityContext" "resources" "volumeMounts") -}}
{{- include "tidegate.editPod" (dict "root" . "pod" $pod "values" (omit (.Values.controller | default dict) "resources")) -}}

{{- $phases := dict "pre-delete" "tidegate-system" -}}
{{- if or (eq .Release.Namespace "tidegate-system") (not .Values.imagePullSecrets) -}}
  {{- $_ := set $phases "post-delete" .Release.Namespace -}}
{{- end }}

{{- range $phase, $namespace := $phases }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ $namespace | quote }}
  {{- include "tidegate.hookMetadata" $phase }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "tidegate.hookMetadata" $phase }}
rules:
{{ toYaml $rules }}
- {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
- {apiGroups: [""], resources: [podtemplates], verbs: [list, delete]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "tidegate.hookMetadata" $phase }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tidegate-uninstall}
subjects:
- {kind: ServiceAccount, name: tidegate-uninstall, namespace: {{ $namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ $namespace | quote }}
  {{- include "tidegate.hookMetadata" $phase }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {sidecar.istio.io/inject: "false"}
      annotations: {linkerd.io/inject: disabled}
    spec:
      {{- toYaml $pod | nindent 6 }}
{{- end }}
{{- end }}
