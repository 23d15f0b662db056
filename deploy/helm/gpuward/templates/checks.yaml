{{- /* What values.schema.json could refuse, but not explain. */ -}}
{{- with .Values }}
{{- if .server.enabled }}
  {{- if eq (empty .database.url) (empty .database.urlSecret.name) }}
    {{- fail "Set one of database.urlSecret.name and database.url." }}
  {{- end }}
  {{- if regexMatch "^[^/]*//[^/@]*:.*@|[?&]password=" .database.url }}
    {{- fail "database.url holds a password, which anyone who can list pods could read. Use database.passwordSecret." }}
  {{- end }}
  {{- if and .kubernetes.act (not .kubernetes.read) }}
    {{- fail "kubernetes.act needs kubernetes.read." }}
  {{- end }}
  {{- if and .ingress.enabled (not .ingress.host) }}
    {{- fail "ingress.enabled needs ingress.host." }}
  {{- end }}
  {{- if ne (empty .oidc.issuer) (empty .oidc.clientId) }}
    {{- fail "Single sign-on needs both oidc.issuer and oidc.clientId." }}
  {{- end }}
  {{- if and .serviceMonitor.enabled (not .serviceMonitor.tokenSecret.name) }}
    {{- fail "serviceMonitor.enabled needs serviceMonitor.tokenSecret.name: /metrics takes a viewer's API token." }}
  {{- end }}
{{- else if not .agent.server }}
  {{- fail "With server.enabled off, set agent.server." }}
{{- end }}
{{- if and .agent.server (not .server.enabled) (not .joinTokenSecret.name) }}
  {{- fail "With server.enabled off, set joinTokenSecret.name to a Secret with a join token of that server." }}
{{- end }}
{{- if and (or .agent.pin .agent.caSecret.name) (not .agent.server) }}
  {{- fail "agent.pin and agent.caSecret are for agent.server, which is not set." }}
{{- end }}
{{- if and .agent.metrics.podMonitor.enabled (not .agent.metrics.enabled) }}
  {{- fail "agent.metrics.podMonitor.enabled needs agent.metrics.enabled." }}
{{- end }}
{{- end }}
