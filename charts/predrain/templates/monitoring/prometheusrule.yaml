{{- if .Values.monitoring.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "predrain.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "predrain.labelsWith" (list . "monitoring" .Values.monitoring.prometheusRule.labels) | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
