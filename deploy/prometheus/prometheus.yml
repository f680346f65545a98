global:
  scrape_interval: 10s
  evaluation_interval: 10s

rule_files: [alerts.yml]

# The dashboard and the alerts expect this job name, and a `role` label on each worker.
scrape_configs:
  - job_name: slatewise
    dns_sd_configs:
      - {names: [rerank, join, learn], type: A, port: 9400, refresh_interval: 10s}
    relabel_configs:
      - {source_labels: [__meta_dns_name], target_label: role}
