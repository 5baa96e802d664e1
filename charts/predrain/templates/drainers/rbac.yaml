{{- $name := printf "%s-drainers" (include "predrain.fullname" .) }}
{{- $subject := dict "kind" "ServiceAccount" "name" (printf "%s-controller" (include "predrain.fullname" .)) "namespace" .Release.Namespace }}
{{- if .Values.drainers.nodeClaims }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "predrain.clusterMetadata" (list . "drainers") | nindent 2 }}
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodeclaims]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "drainers") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- $clusterAPI := .Values.drainers.clusterAPI }}
{{- if $clusterAPI.enabled }}
{{- $namespace := ternary .Release.Namespace $clusterAPI.namespace (not (empty $clusterAPI.kubeconfigSecret)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "predrain.clusterMetadata" (list . "drainers") | nindent 2 }}
  namespace: {{ $namespace | quote }}
rules:
  {{- if $clusterAPI.kubeconfigSecret }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $clusterAPI.kubeconfigSecret | quote }}]
    verbs: [get]
  {{- else }}
  # Even a dry run may patch: it has to release the hooks of an earlier real run.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "drainers") | nindent 2 }}
  namespace: {{ $namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
