{{- if .Values.agent.enabled }}
{{- $name := printf "%s-agent" (include "predrain.fullname" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "predrain.metadata" (list . "agent") | nindent 2 }}
  {{- with .Values.agent.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "predrain.clusterMetadata" (list . "agent") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # The admission policy of the same name narrows the writes to the agent's own node.
  - apiGroups: [predrain.dev]
    resources: [interruptions]
    verbs: [get, list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "agent") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
