{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $authority := $agent.server | empty | ternary (dict "name" (include "gpuward.tlsSecret" .) "key" "ca.crt") $agent.caSecret }}

{{- /*
The driver's files come from the host's tree and not from NVIDIA's container runtime, which refuses to start a
container once the driver is broken. The image's own folders are first, so the host's C library is never loaded.
*/}}
{{- $libraries := list "/usr/lib/x86_64-linux-gnu" "/usr/lib/aarch64-linux-gnu" }}
{{- range $agent.driver.libraryDirs }}{{ $libraries = append $libraries (print "/host" .) }}{{ end }}
{{- $programs := list "/usr/libexec/gpuward/host" "/usr/sbin" "/usr/bin" }}
{{- range $agent.driver.programDirs }}{{ $programs = append $programs (print "/host" .) }}{{ end }}

{{- $labels := list }}
{{- range $key, $value := $agent.labels }}{{ $labels = append $labels (printf "%s=%s" $key $value) }}{{ end }}
{{- $env := dict
  "GPUWARD_SERVER" ($agent.server | default (printf "https://%s:%d" (include "gpuward.serviceHost" .) (int .Values.service.port)))
  "GPUWARD_PIN" $agent.pin
  "GPUWARD_LABEL" (join "," $labels)
  "GPUWARD_ALLOW_REPAIRS" (join "," $agent.allowRepairs | default "none")
  "GPUWARD_METRICS_LISTEN" (ternary (printf "0.0.0.0:%d" (int $agent.metrics.port)) "" $agent.metrics.enabled)
  "GPUWARD_STATE_DIR" "/var/lib/gpuward-agent"
  "GPUWARD_HOST_ROOT" "/host"
  "GPUWARD_SYS_ROOT" "/host/sys"
  "GPUWARD_DEV_ROOT" "/dev"
  "SSL_CERT_FILE" (ternary "" "/etc/gpuward/tls/ca.crt" (empty $authority.name))
  "LD_LIBRARY_PATH" (join ":" $libraries)
  "PATH" (join ":" $programs)
  "NVIDIA_VISIBLE_DEVICES" "void"
}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpuward.name" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpuward.labels" (list . "agent") | nindent 4 }}
spec:
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: {{ toJson $agent.maxUnavailable }}
  # An agent that ends at its start stops the roll-out.
  minReadySeconds: 20
  selector:
    matchLabels: {{- include "gpuward.selector" (list . "agent") | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "gpuward.labels" (list . "agent") | fromYaml) $agent.podLabels | toJson }}
      annotations: {{ toJson $agent.podAnnotations }}
    spec:
      {{- include "gpuward.pod" (list . $agent) | nindent 6 }}
      {{- if not (or $agent.nodeSelector $agent.affinity) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-10de.present, operator: Exists}]
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-0302_10de.present, operator: Exists}]
              - matchExpressions: [{key: cloud.google.com/gke-accelerator, operator: Exists}]
              - matchExpressions: [{key: k8s.amazonaws.com/accelerator, operator: Exists}]
              - matchExpressions: [{key: kubernetes.azure.com/accelerator, operator: In, values: [nvidia]}]
      {{- end }}
      tolerations: {{ append $agent.tolerations (dict "key" "gpuward/held" "operator" "Exists") | uniq | toJson }}
      # Only the server speaks to Kubernetes, so no host can evict another's work.
      automountServiceAccountToken: false
      # NVML names processes by the host's ids.
      hostPID: true
      {{- if $agent.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # A stop waits up to 60 s for a repair that is under way.
      terminationGracePeriodSeconds: 75
      # There is no liveness probe: the agent must outlast a hung driver, to report it.
      containers:
        - name: agent
          {{- include "gpuward.image" . | nindent 10 }}
          command: [/usr/bin/gpuward-agent, run]
          env:
            - name: GPUWARD_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
            {{- include "gpuward.variables" (mergeOverwrite $env $agent.env) | trim | nindent 12 }}
            {{- include "gpuward.secretVariables" (dict "GPUWARD_JOIN_TOKEN" (include "gpuward.joinTokenSecret" . | fromJson)) | trim | nindent 12 }}
          {{- if $agent.metrics.enabled }}
          ports:
            - {name: metrics, containerPort: {{ $agent.metrics.port }}}
          {{- end }}
          # The default is in /dev, which is the host's.
          terminationMessagePath: /run/termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $agent.resources }}
          securityContext:
            # Nothing less opens /dev/kmsg, or a GPU that the pod has not claimed.
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            # Propagation follows the GPU Operator's driver as it is mounted and unmounted.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # A container's own /dev would lack the files of a driver that loads later.
            - {name: dev, mountPath: /dev}
            - {name: os-release, mountPath: /etc/os-release, readOnly: true}
            - {name: state, mountPath: /var/lib/gpuward-agent}
            - {name: scratch, mountPath: /tmp}
            {{- if $authority.name }}
            - {name: authority, mountPath: /etc/gpuward/tls, readOnly: true}
            {{- end }}
      volumes:
        - name: host
          hostPath: {path: /, type: Directory}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: os-release
          hostPath: {path: /etc/os-release, type: File}
        - name: state
          hostPath: {path: {{ quote $agent.stateDir }}, type: DirectoryOrCreate}
        - name: scratch
          emptyDir: {}
        {{- if $authority.name }}
        - name: authority
          secret:
            secretName: {{ quote $authority.name }}
            items: [{key: {{ quote $authority.key }}, path: ca.crt}]
        {{- end }}
{{- end }}
