{{- if .Values.server.enabled }}
{{- $name := include "gpuward.name" . }}
{{- $server := .Values.server }}
{{- $env := dict
  "GPUWARD_LISTEN" "0.0.0.0:8480"
  "GPUWARD_PUBLIC_URL" (include "gpuward.publicUrl" .)
  "GPUWARD_BEHIND_PROXY" (ternary "true" "" .Values.ingress.enabled)
  "GPUWARD_TLS_CERT" "/etc/gpuward/tls/tls.crt"
  "GPUWARD_TLS_KEY" "/etc/gpuward/tls/tls.key"
  "GPUWARD_DATABASE_URL" .Values.database.url
}}
{{- $secrets := dict
  "GPUWARD_DATABASE_URL" .Values.database.urlSecret
  "PGPASSWORD" .Values.database.passwordSecret
  "GPUWARD_JOIN_TOKEN" (include "gpuward.joinTokenSecret" . | fromJson)
  "GPUWARD_ADMIN_TOKEN" .Values.adminTokenSecret
}}
{{- with .Values.kubernetes }}
{{- if .read }}
  {{- $env = merge $env (dict
    "GPUWARD_IN_CLUSTER" "true"
    "GPUWARD_KUBE_ACT" (toString .act)
    "GPUWARD_KUBE_CLUSTER_NAME" .clusterName
    "GPUWARD_KUBE_STANDING_TAINTS" (join "," .standingTaints)
  ) }}
{{- end }}
{{- end }}
{{- with .Values.oidc }}
{{- if .issuer }}
  {{- $env = merge $env (dict
    "GPUWARD_OIDC_ISSUER" .issuer
    "GPUWARD_OIDC_CLIENT_ID" .clientId
    "GPUWARD_OIDC_GROUPS_CLAIM" .groupsClaim
    "GPUWARD_OIDC_ADMINISTRATOR_GROUPS" (include "gpuward.groups" .administratorGroups)
    "GPUWARD_OIDC_OPERATOR_GROUPS" (include "gpuward.groups" .operatorGroups)
    "GPUWARD_OIDC_VIEWER_GROUPS" (include "gpuward.groups" .viewerGroups)
  ) }}
  {{- $_ := set $secrets "GPUWARD_OIDC_CLIENT_SECRET" .clientSecret }}
{{- end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuward.labels" (list . "server") | nindent 4 }}
spec:
  replicas: {{ $server.replicas }}
  strategy:
    type: {{ $server.strategy }}
  selector:
    matchLabels: {{- include "gpuward.selector" (list . "server") | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "gpuward.labels" (list . "server") | fromYaml) $server.podLabels | toJson }}
      annotations: {{ toJson $server.podAnnotations }}
    spec:
      {{- include "gpuward.pod" (list . $server) | nindent 6 }}
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.kubernetes.read }}
      securityContext: {{ toJson $server.podSecurityContext }}
      tolerations: {{ toJson $server.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpuward.selector" (list . "server") | nindent 14 }}
      containers:
        - name: server
          {{- include "gpuward.image" . | nindent 10 }}
          command: [/usr/bin/gpuward, serve]
          env:
            {{- include "gpuward.variables" (mergeOverwrite $env $server.env) | trim | nindent 12 }}
            {{- include "gpuward.secretVariables" $secrets | trim | nindent 12 }}
          envFrom: {{ toJson $server.envFrom }}
          ports:
            - {name: https, containerPort: 8480}
          # It answers only once the schema is up to date, which can be long in a large database.
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $server.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tls, mountPath: /etc/gpuward/tls, readOnly: true}
            - {name: scratch, mountPath: /tmp}
            {{- range $server.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: tls
          secret: {secretName: {{ include "gpuward.tlsSecret" . | quote }}, defaultMode: 288} # 0440
        - name: scratch
          emptyDir: {}
        {{- range $server.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if gt (int $server.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuward.labels" (list . "server") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "gpuward.selector" (list . "server") | nindent 6 }}
{{- end }}
{{- end }}
