{{- $name := printf "%s-controller" (include "predrain.fullname" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "predrain.metadata" (list . "controller") | nindent 2 }}
  {{- with .Values.controller.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "predrain.clusterMetadata" (list . "controller") | nindent 2 }}
rules:
  # What the planner reads.
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces, services, persistentvolumeclaims, resourcequotas]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  {{- with .Values.extraOwners }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range . }}
      - {{ printf "%s.%s" .resource .group | quote }}
      {{- end }}
    verbs: [get, list, watch]
  {{- end }}
  {{- range .Values.extraOwners }}
  - apiGroups: [{{ .group | quote }}]
    resources: [{{ .resource | quote }}]
    verbs: [get, list, watch]
  {{- end }}

  # Its own records.
  - apiGroups: [predrain.dev]
    resources: [interruptions, surges]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [predrain.dev]
    resources: [interruptions/status]
    verbs: [get, update, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if not .Values.dryRun }}

  # What a drain changes. A dry run is not given these rights.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- if .Values.lostNodes.enabled }}
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # A kubelet that renews its Lease is not lost.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list]
  {{- end }}
  {{- if .Values.boost.enabled }}
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  {{- end }}
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, deployments/scale, replicasets/scale, statefulsets/scale]
    verbs: [get, patch]
  # Handing a detached pod back to its ReplicaSet sets blockOwnerDeletion.
  - apiGroups: [apps]
    resources: [replicasets/finalizers]
    verbs: [update]
  {{- range .Values.extraOwners }}
  - apiGroups: [{{ .group | quote }}]
    resources: [{{ .resource | quote }}, {{ printf "%s/scale" .resource | quote }}]
    verbs: [get, patch]
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "predrain.metadata" (list . "controller") | nindent 2 }}
rules:
  # RBAC cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [predrain]
    # Where OwnerReferencesPermissionEnforcement is on, giving the Lease an owner takes `delete`.
    verbs: [get, list, watch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "predrain.metadata" (list . "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
