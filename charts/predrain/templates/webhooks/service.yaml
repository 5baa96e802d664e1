{{- if include "predrain.webhooks.enabled" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "predrain.metadata" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "predrain.selectorLabels" (list . "controller") | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
{{- end }}
