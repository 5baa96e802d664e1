{{/* The `drainers` section of the configuration file. */}}
{{- define "predrain.drainers.config" -}}
{{- $drainers := .Values.drainers -}}
taints:
  {{- $taints := dict }}
  {{- range $key, $rule := $drainers.taints }}
  {{- if kindIs "map" $rule }}{{ $_ := set $taints $key $rule }}{{ else if $rule }}{{ $_ := set $taints $key dict }}{{ end }}
  {{- end }}
  {{- toYaml $taints | nindent 2 }}
nodeClaims: {{ $drainers.nodeClaims }}
{{- with $drainers.clusterAPI }}
{{- if .enabled }}
clusterAPI:
  clusterName: {{ required "drainers.clusterAPI.clusterName is required: it is the name of this cluster's Cluster object" .clusterName | quote }}
  namespace: {{ required "drainers.clusterAPI.namespace is required: it is where this cluster's Machines are" .namespace | quote }}
  preDrainTimeout: {{ .preDrainTimeout | quote }}
  preTerminateTimeout: {{ .preTerminateTimeout | quote }}
  {{- with .kubeconfigSecret }}
  kubeconfigSecret: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}
{{- end -}}
