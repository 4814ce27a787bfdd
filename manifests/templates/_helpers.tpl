{{- define "tidegate.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end -}}

{{/* The objects in some of the chart's files, as YAML with the key `objects`. */}}
{{- define "tidegate.read" -}}
{{- $objects := list -}}
{{- range .files -}}
  {{- range regexSplit "(?m)^---\\s*$" ($.root.Files.Get (print $.directory .)) -1 -}}
    {{- $objects = append $objects (fromYaml .) -}}
  {{- end -}}
{{- end -}}
{{- dict "objects" $objects | toYaml -}}
{{- end -}}

{{/* Lays the values over a pod spec. */}}
{{- define "tidegate.editPod" -}}
{{- $container := first .pod.containers -}}
{{- $_ := set $container "image" (include "tidegate.image" .root) -}}
{{- with .root.Values.image.pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end -}}
{{- with .root.Values.imagePullSecrets }}{{ $_ := set $.pod "imagePullSecrets" . }}{{ end -}}
{{- $_ := mergeOverwrite .pod (deepCopy (pick .values "nodeSelector" "tolerations" "affinity")) -}}
{{- range $name, $value := pick .values "resources" "env" }}{{ $_ := set $container $name $value }}{{ end -}}
{{- end -}}

{{- define "tidegate.editDeployment" -}}
{{- $all := .root.Values -}}
{{- $component := index .object.metadata.labels "app.kubernetes.io/component" -}}
{{- $values := index $all $component | default dict -}}
{{- $pod := .object.spec.template.spec -}}
{{- $container := first $pod.containers -}}
{{- $args := $container.args -}}
{{- include "tidegate.editPod" (dict "root" .root "pod" $pod "values" $values) -}}
{{- with $values.replicas }}{{ $_ := set $.object.spec "replicas" . }}{{ end -}}
{{- with $all.webhookUrl -}}
  {{- $_ := set $.object.metadata "annotations" (dict "tidegate.io/webhook-url" (trimSuffix "/" .)) -}}
{{- end -}}
{{- if $all.observe -}}
  {{- $args = append $args "--observe" -}}
  {{- $_ := unset $pod "priorityClassName" -}}
{{- end -}}
{{- if and $all.certManager.enabled (eq $component "webhooks") -}}
  {{- $args = concat $args (list "--cert-dir" "/etc/tidegate/tls") -}}
  {{- $mount := dict "name" "tls" "mountPath" "/etc/tidegate/tls" "readOnly" true -}}
  {{- $_ := set $container "volumeMounts" (append $container.volumeMounts $mount) -}}
  {{- $volume := dict "name" "tls" "secret" (dict "secretName" "tidegate-webhooks-serving") -}}
  {{- $_ := set $pod "volumes" (append $pod.volumes $volume) -}}
{{- end -}}
{{- $_ := set $container "args" (concat $args ($values.extraArgs | default list)) -}}
{{- end -}}

{{- define "tidegate.editWebhooks" -}}
{{- if .root.Values.certManager.enabled -}}
  {{- $_ := set .object.metadata.annotations "cert-manager.io/inject-ca-from" "tidegate-system/tidegate-webhooks-ca" -}}
{{- end -}}
{{- with $url := trimSuffix "/" .root.Values.webhookUrl -}}
  {{- range $.object.webhooks -}}
    {{- $_ := set . "clientConfig" (dict "url" (print $url .clientConfig.service.path)) -}}
  {{- end -}}
{{- end -}}
{{- end -}}

{{- define "tidegate.hookMetadata" }}
  name: tidegate-uninstall
  labels: {app.kubernetes.io/name: tidegate}
  annotations:
    helm.sh/hook: {{ . }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
