rule_files: [alerts.yml]

scrape_configs:
  - job_name: seshmagic
    scrape_interval: 30s
    authorization:
      # Holds the value of SESHMAGIC_METRICS_TOKEN.
      credentials_file: seshmagic-metrics-token
    static_configs:
      # Each node, and not the load balancer: a node counts only its own requests.
      - targets: ["127.0.0.1:18090"]
