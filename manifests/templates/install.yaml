{{- /* The chart has no objects of its own. It reads those that kustomize and `tidegate manifests` read. */ -}}
{{- $files := (.Files.Get "base/kustomization.yaml" | fromYaml).resources -}}
{{- $without := list -}}
{{- $added := list -}}

{{- if .Values.observe -}}
  {{- if lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "tidegate" -}}
    {{- fail "observe=true would strand the jobs that Tidegate holds; uninstall first, which hands them back" -}}
  {{- end -}}
  {{- $selection := .Files.Get "observe/selection.yaml" | fromYaml -}}
  {{- $files = $selection.files -}}
  {{- $without = $selection.without -}}
  {{- $added = list "observe/role.yaml" -}}
{{- else if .Values.certManager.enabled -}}
  {{- $without = list "Secret/tidegate-webhooks-tls" "Role/tidegate-webhooks" "RoleBinding/tidegate-webhooks" -}}
  {{- $added = list "cert-manager/certificates.yaml" -}}
{{- end -}}
{{- if .Values.monitoring.enabled -}}
  {{- $added = concat $added (list "monitoring/pod-monitor.yaml" "monitoring/prometheus-rule.yaml") -}}
{{- end -}}
{{- if eq .Release.Namespace "tidegate-system" -}}
  {{- /* It exists before the release that is stored in it. */ -}}
  {{- $without = append $without "Namespace/tidegate-system" -}}
{{- end -}}

{{- $objects := list -}}
{{- range (include "tidegate.read" (dict "root" . "directory" "base/" "files" $files) | fromYaml).objects -}}
  {{- if not (has (printf "%s/%s" .kind .metadata.name) $without) }}{{ $objects = append $objects . }}{{ end -}}
{{- end -}}
{{- $objects = concat $objects (include "tidegate.read" (dict "root" . "directory" "" "files" $added) | fromYaml).objects -}}

{{- range $objects -}}
  {{- if eq .kind "CustomResourceDefinition" -}}
    {{- /* Deleting one would delete every policy or usage record. */ -}}
    {{- $_ := set .metadata "annotations" (dict "helm.sh/resource-policy" "keep") -}}
  {{- else if eq .kind "Deployment" -}}
    {{- include "tidegate.editDeployment" (dict "root" $ "object" .) -}}
  {{- else if eq .kind "MutatingWebhookConfiguration" -}}
    {{- include "tidegate.editWebhooks" (dict "root" $ "object" .) -}}
  {{- else if has .kind (list "PodMonitor" "PrometheusRule") -}}
    {{- $_ := merge .metadata.labels $.Values.monitoring.labels -}}
  {{- else if and $.Values.certManager.enabled (eq .kind "ClusterRole") (eq .metadata.name "tidegate-webhooks") -}}
    {{- $_ := set . "rules" (initial .rules) -}}
  {{- end }}
---
{{ toYaml . }}
{{- end }}

{{- if .Values.monitoring.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tidegate-dashboard
  namespace: tidegate-system
  labels: {app.kubernetes.io/name: tidegate, grafana_dashboard: "1"}
data:
  tidegate-dashboard.json: {{ .Files.Get "monitoring/tidegate-dashboard.json" | toJson }}
{{- end }}
