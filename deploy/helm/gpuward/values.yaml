# A secret is never a value here. It is named as {name, key}, and must be in the release's namespace.

image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # By default, the chart's version.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The address that people open, such as https://gpuward.example.org. By default it is the Ingress's,
# or with no Ingress https://localhost:8480, for `kubectl port-forward`.
publicUrl: ""

# PostgreSQL 14 or newer. Give either `urlSecret`, or `url` with no password and `passwordSecret`.
database:
  urlSecret: {name: "", key: uri}
  url: ""
  passwordSecret: {name: "", key: password}

# The token with which agents enrol. With no name, the chart makes one and keeps it through upgrades.
joinTokenSecret: {name: "", key: token}
# An administrator's API token, for unattended set-up. With no name there is none.
adminTokenSecret: {name: "", key: token}

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the name SERVICE.NAMESPACE.svc, as cert-manager writes it.
  # With none, the chart makes an authority and a certificate, and keeps them through upgrades.
  secretName: ""

server:
  # Turn it off in a cluster whose agents report to a server elsewhere.
  enabled: true
  replicas: 1
  # Recreate never runs two versions on one database. Agents spool while the servers are away.
  strategy: Recreate
  # Any other option, such as {GPUWARD_KEEP_SAMPLES: 30days}.
  env: {}
  envFrom: []
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # OpenShift chooses the ids itself: set the three to null there.
  podSecurityContext:
    runAsUser: 8480
    runAsGroup: 8480
    fsGroup: 8480
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []

service:
  type: ClusterIP
  port: 8480
  annotations: {}

ingress:
  enabled: false
  host: ""
  className: ""
  # The certificate that browsers see. With none, the controller's default.
  tlsSecretName: ""
  # The controller must speak HTTPS to the server, allow bodies of 4 MiB and not buffer responses.
  annotations:
    nginx.ingress.kubernetes.io/backend-protocol: HTTPS
    nginx.ingress.kubernetes.io/proxy-body-size: 4m
    nginx.ingress.kubernetes.io/proxy-buffering: "off"

# Single sign-on, which an issuer turns on.
oidc:
  issuer: ""
  clientId: ""
  clientSecret: {name: "", key: client-secret}
  groupsClaim: groups
  administratorGroups: []
  operatorGroups: []
  viewerGroups: []

kubernetes:
  # List nodes and pods, for the Kubernetes page. With this off the server has no role and no token.
  read: true
  # Taint held hosts' nodes, and evict their pods for repairs.
  act: false
  # Where the device plugin and the driver installer run, such as [gpu-operator]. The server may read any log there.
  logNamespaces: []
  clusterName: kubernetes
  # Your own taints that do not mean "out of service".
  standingTaints: []

# For the Prometheus Operator: the servers' own metrics.
serviceMonitor:
  enabled: false
  # Required: a viewer's API token.
  tokenSecret: {name: "", key: token}
  interval: 30s
  labels: {}

agent:
  enabled: true
  # A server other than this release's. It is trusted by `pin`, else by `caSecret`, else by the public authorities.
  server: ""
  pin: ""
  caSecret: {name: "", key: ca.crt}
  # Labels for every host, such as {cluster: east}.
  labels: {}
  # Any of: stop-process, set-compute-mode, restart-service, reset-gpu, reboot.
  allowRepairs: []
  # GPU metrics under dcgm-exporter's names, with no authentication.
  metrics:
    enabled: false
    port: 9400
    podMonitor:
      enabled: false
      interval: 30s
      # Off, a workload's pod and namespace become exported_pod and exported_namespace. Match what your dashboards use.
      honorLabels: false
      labels: {}
  # The host's folder for its credential and its spool. An agent installed on the host has the same default,
  # and the folder's lock then keeps the two from running together.
  stateDir: /var/lib/gpuward-agent
  # Where the host has NVIDIA's libraries and programs. The first that has a file is used.
  driver:
    libraryDirs:
      - /run/nvidia/driver/usr/lib/x86_64-linux-gnu
      - /run/nvidia/driver/usr/lib/aarch64-linux-gnu
      - /run/nvidia/driver/usr/lib64
      - /home/kubernetes/bin/nvidia/lib64
      - /usr/lib/x86_64-linux-gnu
      - /usr/lib/x86_64-linux-gnu/nvidia/current
      - /usr/lib/aarch64-linux-gnu
      - /usr/lib/aarch64-linux-gnu/nvidia/current
      - /usr/lib64
    programDirs:
      - /run/nvidia/driver/usr/bin
      - /home/kubernetes/bin/nvidia/bin
      - /usr/bin
  hostNetwork: false
  maxUnavailable: 10%
  env: {}
  # No limit: it would also bind the probes, and make a healthy GPU look slow or broken.
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  podAnnotations: {}
  podLabels: {}
  priorityClassName: ""
  # With neither, it runs on the nodes that the GPU Operator, Node Feature Discovery, GKE, EKS or AKS label as having GPUs.
  nodeSelector: {}
  affinity: {}
  # A held, cordoned or failing node needs its agent most. gpuward's own taint is tolerated whatever is here.
  tolerations:
    - operator: Exists
