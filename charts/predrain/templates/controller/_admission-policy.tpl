{{/* CEL for the keys at which two maps differ. Takes (list "one map" "the other"). */}}
{{- define "predrain.changedKeys" -}}
{{- $a := printf "dyn(%s)" (first .) }}{{ $b := printf "dyn(%s)" (last .) -}}
({{ $a }}.filter(k, !(k in {{ $b }}) || {{ $a }}[k] != {{ $b }}[k]) + {{ $b }}.filter(k, !(k in {{ $a }})))
{{- end -}}

{{/* CEL for the keys that a request changes in one map of its object. Takes a path such as "metadata.?labels". */}}
{{- define "predrain.changedIn" -}}
{{ include "predrain.changedKeys" (list (printf "dyn(object).?%s.orValue({})" .) (printf "dyn(oldObject).?%s.orValue({})" .)) }}
{{- end -}}
