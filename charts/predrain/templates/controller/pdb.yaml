{{- if .Values.controller.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "predrain.metadata" (list . "controller") | nindent 2 }}
spec:
  maxUnavailable: 1
  # A broken controller must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "predrain.selectorLabels" (list . "controller") | nindent 6 }}
{{- end }}
