# A Prometheus on the health actor's machine: prometheus --config.file=monitoring/prometheus.yaml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  # The alert ReachMetricsDown looks for this job name. One target serves a whole app.
  - job_name: reach
    static_configs:
      - targets: ["127.0.0.1:9464"]
    # If the app has a REACH_METRICS_TOKEN:
    # authorization:
    #   credentials_file: /etc/prometheus/reach-token
