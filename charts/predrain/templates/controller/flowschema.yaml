{{- if .Values.controller.flowSchema }}
# When many nodes go at once, the Lease's renewal must not queue behind the controller's own evictions.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  {{- include "predrain.clusterMetadata" (list . "controller") | nindent 2 }}
spec:
  # As Kubernetes' own workload-leader-election, which covers only kube-system.
  matchingPrecedence: 200
  priorityLevelConfiguration: {name: leader-election}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: {{ include "predrain.fullname" . }}-controller, namespace: {{ .Release.Namespace | quote }}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update], namespaces: [{{ .Release.Namespace | quote }}]}
{{- end }}
