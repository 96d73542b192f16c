# A job for a Prometheus in the cluster. It scrapes each pod, since counters are per replica.
scrape_configs:
  - job_name: pullarm
    authorization:
      credentials_file: /etc/prometheus/read_key
    dns_sd_configs:
      - names: [pullarm-pods.default.svc.cluster.local] # default is the namespace
        type: A
        port: 8000
