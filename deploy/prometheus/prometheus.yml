# The parts to merge into your own prometheus.yml.
rule_files:
  - alerts.yml

scrape_configs:
  - job_name: kafkasup  # KafkasupDown goes by this name.
    scrape_interval: 15s
    static_configs:
      - targets: ["localhost:9400"]  # Each supervisor's `http`.
