{{- if include "predrain.headroom.enabled" . }}
{{- $name := printf "%s-headroom" (include "predrain.fullname" .) }}
{{- $subject := dict "kind" "ServiceAccount" "name" (printf "%s-controller" (include "predrain.fullname" .)) "namespace" .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "predrain.metadata" (list . "headroom") | nindent 2 }}
rules:
  # The admission policy of the same name says which pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "predrain.metadata" (list . "headroom") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "predrain.clusterMetadata" (list . "headroom") | nindent 2 }}
rules:
  # To name it as the placeholders' owner.
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames: [{{ $name }}]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "headroom") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
