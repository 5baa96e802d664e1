apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "predrain.metadata" (list . "config") | nindent 2 }}
data:
  config.yaml: |
    {{- include "predrain.config" . | nindent 4 }}
