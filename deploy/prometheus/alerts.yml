# Examples. gpuward raises incidents for GPU faults itself, so the first group is the one that no site should lack.
groups:
  - name: gpuward
    rules:
      - alert: GpuwardDown
        expr: up{job="gpuward"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or cannot reach its database"
      - alert: GpuwardCannotCountTheFleet
        expr: gpuward_scrape_complete == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the fleet's counts, so stuck notices would go unseen"
      - alert: GpuwardAlertsAreStuck
        expr: max by (channel) (gpuward_outbox_lag_seconds) > 600
        labels: {severity: critical}
        annotations:
          summary: "A notice has waited over 10 minutes for the channel {{ $labels.channel }}"
      - alert: GpuwardCannotStoreReports
        expr: rate(gpuward_reports_total{outcome="failed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot store some reports, which wait on their hosts"
      - alert: GpuwardWorkerFails
        expr: rate(gpuward_worker_failures_total[15m]) / rate(gpuward_worker_passes_total[15m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps failing at {{ $labels.worker }}"

  - name: gpus
    rules:
      - alert: GpuHostIsSilent
        expr: gpuward_agent_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The agent of {{ $labels.Hostname }} is not reporting"
      - alert: GpuDoesNotAnswer
        expr: gpuward_gpu_answering == 0 unless on (instance) gpuward_driver_state{state=~"paused|starting"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.Hostname }} gives no readings"
      - alert: GpuIsHot
        expr: DCGM_FI_DEV_GPU_TEMP > 87
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.Hostname }} is at {{ $value }} °C"
      - alert: GpuRowRemapFailed
        expr: DCGM_FI_DEV_ROW_REMAP_FAILURE > 0
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.Hostname }} could not remap a row of its memory"
