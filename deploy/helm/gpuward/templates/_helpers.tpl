{{- define "gpuward.name" -}}
{{- ternary .Release.Name (printf "%s-gpuward" .Release.Name) (contains "gpuward" .Release.Name) | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{/* For what is outside the release's namespace, where two releases of one name would meet. */}}
{{- define "gpuward.clusterWideName" -}}
{{ include "gpuward.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "gpuward.serviceHost" -}}
{{ include "gpuward.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "gpuward.publicUrl" -}}
{{- .Values.publicUrl | default (ternary (printf "https://%s" .Values.ingress.host) "https://localhost:8480" .Values.ingress.enabled) -}}
{{- end }}

{{- define "gpuward.tlsSecret" -}}
{{- .Values.tls.secretName | default (printf "%s-tls" (include "gpuward.name" .)) -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "gpuward.selector" -}}
app.kubernetes.io/name: gpuward
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "gpuward.labels" -}}
{{ include "gpuward.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "gpuward.image" -}}
{{- $repository := required "Set image.repository to where you pushed the image that the Dockerfile builds." .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What both kinds of pod have. It takes (list $ VALUES). */}}
{{- define "gpuward.pod" -}}
# A Service called gpuward would otherwise add variables that begin with GPUWARD_.
enableServiceLinks: false
{{- with (first .).Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (last .) "priorityClassName" "nodeSelector" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Variables from a map, less the empty ones. The kubelet would expand $(NAME), and Helm prints 1000000 as 1e+06. */}}
{{- define "gpuward.variables" -}}
{{- range $name, $value := . }}
{{- $text := kindIs "string" $value | ternary $value (toJson $value) }}
{{- if $text }}
- name: {{ $name | quote }}
  value: {{ $text | replace "$" "$$" | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* Variables from a map of {name, key}, less those with no name. */}}
{{- define "gpuward.secretVariables" -}}
{{- range $name, $secret := . }}
{{- if $secret.name }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {{ toJson $secret }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpuward.joinTokenSecret" -}}
{{- $made := dict "name" (printf "%s-join" (include "gpuward.name" .)) "key" "token" -}}
{{- toJson (ternary $made .Values.joinTokenSecret (empty .Values.joinTokenSecret.name)) -}}
{{- end }}

{{/* A directory's names have commas in them. */}}
{{- define "gpuward.groups" -}}
{{- range $index, $group := . }}{{ if $index }},{{ end }}{{ replace "," "\\," $group }}{{ end -}}
{{- end }}
