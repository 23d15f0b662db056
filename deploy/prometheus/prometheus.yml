# Scrapes a gpuward server, and through it every host's GPUs. See docs/prometheus.md.
global:
  scrape_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: gpuward
    scheme: https
    authorization: {type: Bearer, credentials_file: gpuward.token}
    tls_config: {ca_file: gpuward.pem}
    static_configs:
      - targets: ["gpuward.example.com:8480"]

  - job_name: dcgm-exporter
    scheme: https
    honor_labels: true
    authorization: {type: Bearer, credentials_file: gpuward.token}
    tls_config: {ca_file: gpuward.pem}
    http_sd_configs:
      - url: https://gpuward.example.com:8480/metrics/targets
        authorization: {type: Bearer, credentials_file: gpuward.token}
        tls_config: {ca_file: gpuward.pem}
