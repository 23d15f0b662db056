{{- $name := include "gpuward.name" . }}
{{- with .Values.serviceMonitor }}
{{- if and .enabled $.Values.server.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (include "gpuward.labels" (list $ "server") | fromYaml) .labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "gpuward.selector" (list $ "server") | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      interval: {{ .interval }}
      authorization:
        credentials: {{ toJson .tokenSecret }}
      tlsConfig:
        serverName: {{ include "gpuward.serviceHost" $ }}
        ca:
          secret: {name: {{ include "gpuward.tlsSecret" $ | quote }}, key: ca.crt}
{{- end }}
{{- end }}
{{- with .Values.agent.metrics.podMonitor }}
{{- if and .enabled $.Values.agent.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-agent
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (include "gpuward.labels" (list $ "agent") | fromYaml) .labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "gpuward.selector" (list $ "agent") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      honorLabels: {{ .honorLabels }}
      path: /metrics
      interval: {{ .interval }}
{{- end }}
{{- end }}
