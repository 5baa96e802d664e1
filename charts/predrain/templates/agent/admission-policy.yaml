{{- if .Values.agent.enabled }}
{{- $name := printf "%s-agent" (include "predrain.fullname" .) -}}
# RBAC cannot say "its own node". Without this, one node's token could drain every node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "predrain.clusterMetadata" (list . "agent") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [predrain.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [interruptions, interruptions/status]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: objects
      expression: "[object, oldObject].filter(o, o != null)"
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
      reason: Forbidden
    - expression: variables.objects.all(o, o.spec.nodeName == variables.node && !has(o.spec.pod))
      message: an agent may write only Interruptions of its own whole node
      reason: Forbidden
    - expression: variables.objects.all(o, o.spec.?source.orValue('') != 'aws-lifecycle-hook')
      message: an agent may not write lifecycle actions, which the controller answers with its own credentials
      reason: Forbidden
    - expression: >-
        variables.objects.all(o, o.metadata.name.startsWith(
          size(variables.node) > 200 ? variables.node.substring(0, 200) : variables.node + '-'))
      message: the name of an agent's Interruption must start with the name of its node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "predrain.clusterMetadata" (list . "agent") | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
