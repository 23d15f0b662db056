{{- if .Values.server.enabled }}
{{- $name := include "gpuward.name" . }}
{{- $wide := include "gpuward.clusterWideName" . }}
{{- $labels := include "gpuward.labels" (list . "server") | nindent 4 }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace) | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
{{- if .Values.kubernetes.read }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $wide }}
  labels: {{- $labels }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list]}
  {{- if .Values.kubernetes.act }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $wide }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $wide }}}
subjects: {{ $subjects }}
{{- range uniq .Values.kubernetes.logNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $wide }}
  namespace: {{ quote . }}
  labels: {{- $labels }}
rules:
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $wide }}
  namespace: {{ quote . }}
  labels: {{- $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $wide }}}
subjects: {{ $subjects }}
{{- end }}
{{- end }}
{{- end }}
