# An example for Prometheus. List the --metrics-listen of every process.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: skerry # SkerryProcessDown goes by this name
    honor_labels: true # keeps Skerry's own `region` and `role`, should targets have the same
    static_configs:
      - targets: ["127.0.0.1:9464"]
