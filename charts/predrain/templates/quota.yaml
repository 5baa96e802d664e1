{{- if .Values.criticalPodsQuota }}
# It limits nothing. Some clusters, GKE among them, admit these classes only where a quota names them.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "predrain.metadata" (list . "critical-pods") | nindent 2 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
