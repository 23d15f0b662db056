{{- $name := include "gpuward.name" . }}
{{- if and .Values.server.enabled (not .Values.joinTokenSecret.name) }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (printf "%s-join" $name)).data }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-join
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuward.labels" (list . "server") | nindent 4 }}
data: {{ $kept | default (dict "token" (randAlphaNum 48 | b64enc)) | toJson }}
{{- end }}
{{- if and .Values.server.enabled (not .Values.tls.secretName) }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "gpuward.tlsSecret" .)).data }}
{{- if not $data }}
  {{- /* The authority's key is thrown away, so it can vouch for nothing else. */}}
  {{- $authority := genCA (printf "%s authority" $name) 3650 }}
  {{- $made := genSignedCert $name nil (list (include "gpuward.serviceHost" .) "localhost") 3650 $authority }}
  {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ include "gpuward.tlsSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuward.labels" (list . "server") | nindent 4 }}
data: {{ toJson $data }}
{{- end }}
