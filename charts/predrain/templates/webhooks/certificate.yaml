{{- if include "predrain.webhooks.enabled" . }}
{{- $name := include "predrain.webhooks.name" . }}
{{- $certManager := .Values.webhooks.certManager }}
{{- if $certManager.enabled }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "predrain.metadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: {{ include "predrain.webhooks.secret" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  privateKey: {algorithm: ECDSA}
  issuerRef:
    {{- toYaml (default (dict "name" $name) $certManager.issuerRef) | nindent 4 }}
{{- if not $certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "predrain.metadata" (list . "webhook") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- else }}
# The controller fills it. It is here so that it goes with the release.
apiVersion: v1
kind: Secret
metadata:
  {{- include "predrain.metadata" (list . "webhook") | nindent 2 }}
type: Opaque
{{- end }}
{{- end }}
