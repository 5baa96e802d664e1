{{- /* A dry run has changed nothing, and has no right to. */ -}}
{{- if and .Values.helmHooks.cleanup (not .Values.dryRun) }}
{{- $controller := printf "%s/%s-controller" .Release.Namespace (include "predrain.fullname" .) }}
{{- $args := list "cleanup" "--config" "/etc/predrain/config.yaml" "--stop-controller" $controller }}
{{ include "predrain.hookJob" (dict "root" . "name" "cleanup" "hooks" "pre-delete" "serviceAccount" "controller" "args" $args "seconds" 290 "config" true) }}
{{- end }}
