{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "predrain.metadata" (list . "agent") | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 25%}
  selector:
    matchLabels:
      {{- include "predrain.selectorLabels" (list . "agent") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "predrain.labelsWith" (list . "agent" $agent.podLabels) | nindent 8 }}
      annotations:
        checksum/config: {{ include "predrain.config" . | sha256sum }}
        {{- with $agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "predrain.fullname" . }}-agent
      # Clusters commonly bar the pod network from the metadata service.
      hostNetwork: true
      dnsPolicy: Default
      terminationGracePeriodSeconds: 10
      {{- include "predrain.podSpec" (list . $agent) | nindent 6 }}
      affinity:
        {{- if $agent.affinity }}
        {{- toYaml $agent.affinity | nindent 8 }}
        {{- else }}
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
                  - {key: type, operator: NotIn, values: [virtual-kubelet]}
        {{- end }}
      containers:
        - name: agent
          command: [/predrain-agent]
          args: [--config, /etc/predrain/config.yaml]
          {{- include "predrain.container" (list . $agent) | nindent 10 }}
          ports:
            - {name: metrics, containerPort: 9798}
          {{- include "predrain.probes" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/predrain, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ include "predrain.fullname" . }}-config
{{- end }}
