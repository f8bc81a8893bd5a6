# Merge these two keys into prometheus.yml, and put robotgate-alerts.yml beside it.
rule_files:
  - robotgate-alerts.yml

scrape_configs:
  - job_name: robotgate
    static_configs:
      - targets: ["127.0.0.1:9464"]
