{{- if include "predrain.webhooks.enabled" . }}
{{- $name := include "predrain.webhooks.name" . }}
{{- $webhooks := .Values.webhooks }}
{{- $selfIssued := not $webhooks.certManager.enabled }}
{{- $subject := dict "kind" "ServiceAccount" "name" (printf "%s-controller" (include "predrain.fullname" .)) "namespace" .Release.Namespace }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "predrain.metadata" (list . "webhook") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ include "predrain.webhooks.secret" . }}]
    verbs: [get, list, watch{{ if $selfIssued }}, create, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "predrain.metadata" (list . "webhook") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- if or $selfIssued $webhooks.eviction.enabled $webhooks.injection.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "predrain.clusterMetadata" (list . "webhook") | nindent 2 }}
rules:
  {{- if $webhooks.eviction.enabled }}
  # To learn the eviction webhook's path, and to publish it and the CA bundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch{{ if or $selfIssued (include "predrain.webhooks.secretPath" .) }}, patch{{ end }}]
  {{- end }}
  {{- if and $selfIssued (include "predrain.webhooks.mutate" .) }}
  # To publish the CA bundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if $webhooks.injection.enabled }}
  # To give the sidecar resources that its namespace accepts.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "webhook") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{{ toJson $subject }}]
{{- end }}
{{- end }}
