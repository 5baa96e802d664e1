{{- if and (include "predrain.webhooks.enabled" .) .Values.webhooks.injection.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "predrain.webhooks.metadata" . | nindent 2 }}
webhooks:
  - name: injection.predrain.dev
    {{- include "predrain.webhooks.client" (list . "/inject") | nindent 4 }}
    sideEffects: None
    # Containers that a later webhook adds need the sleep too.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods], scope: Namespaced}
    objectSelector:
      matchExpressions:
        - {key: predrain.dev/inject, operator: Exists}
        - {key: predrain.dev/inject, operator: NotIn, values: ["false"]}
{{- end }}
