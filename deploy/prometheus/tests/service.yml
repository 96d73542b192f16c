rule_files: [../rules/recording.yml, ../rules/alerts.yml]
evaluation_interval: 1m
group_eval_order: [pullarm-recording, pullarm-recording-slow, pullarm-service, pullarm-experiments]

tests:
  - name: a replica that stays down, and one that restarts
    interval: 1m
    input_series:
      - { series: 'up{job="pullarm",instance="a"}', values: 1x4 0x10 }
      - { series: 'up{job="pullarm",instance="b"}', values: 1x8 0 1x5 }
    alert_rule_test:
      - { eval_time: 4m, alertname: PullarmDown, exp_alerts: [] }
      - eval_time: 10m
        alertname: PullarmDown
        exp_alerts:
          - exp_labels: { instance: a, job: pullarm, severity: page }
            exp_annotations:
              summary: Prometheus cannot scrape a.
              runbook: docs/runbook.md#pullarmdown

  - name: no replica at all
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 5m
        alertname: PullarmDown
        exp_alerts:
          - exp_labels: { job: pullarm, severity: page }
            exp_annotations:
              summary: Prometheus cannot scrape any replica.
              runbook: docs/runbook.md#pullarmdown

  - name: Redis goes away and comes back
    interval: 1m
    input_series:
      - { series: 'pullarm_redis_up{instance="a"}', values: 1x4 0x4 1x4 }
    alert_rule_test:
      - { eval_time: 4m, alertname: PullarmRedisDown, exp_alerts: [] }
      - eval_time: 8m
        alertname: PullarmRedisDown
        exp_alerts:
          - exp_labels: { instance: a, severity: page }
            exp_annotations:
              summary: Redis does not answer a.
              runbook: docs/runbook.md#pullarmredisdown
      - { eval_time: 12m, alertname: PullarmRedisDown, exp_alerts: [] }

  - name: Redis restarts empty and is restored
    interval: 1m
    input_series:
      - { series: 'pullarm_experiment_lost{experiment="home",instance="a"}', values: _x3 1x3 stale }
    alert_rule_test:
      - { eval_time: 2m, alertname: PullarmDataLost, exp_alerts: [] }
      - eval_time: 4m
        alertname: PullarmDataLost
        exp_alerts:
          - exp_labels: { experiment: home, severity: page }
            exp_annotations:
              summary: Redis has lost home.
              runbook: docs/runbook.md#pullarmdatalost
      - { eval_time: 8m, alertname: PullarmDataLost, exp_alerts: [] }

  - name: degraded answers over all replicas
    interval: 1m
    input_series:
      - { series: 'pullarm_decisions_total{experiment="home",reason="sampled",instance="a"}', values: 0+1000x30 }
      - { series: 'pullarm_decisions_total{experiment="home",reason="degraded",instance="b"}', values: 0x10 50+50x20 }
      - { series: 'pullarm_decisions_total{experiment="rare",reason="sampled"}', values: 0+1000x30 }
      - { series: 'pullarm_decisions_total{experiment="rare",reason="degraded"}', values: 0+5x30 }
      - { series: 'pullarm_decisions_total{experiment="blip",reason="sampled"}', values: 0+1000x30 }
      - { series: 'pullarm_decisions_total{experiment="blip",reason="degraded"}', values: 0x15 900x15 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PullarmDegraded, exp_alerts: [] }
      - eval_time: 20m
        alertname: PullarmDegraded
        exp_alerts:
          - exp_labels: { experiment: home, severity: page }
            exp_annotations:
              summary: Over 1% of the answers for home are degraded.
              runbook: docs/runbook.md#pullarmdegraded

  - name: slow choices, beside reports that may be slow
    interval: 1m
    input_series:
      - { series: 'pullarm_request_duration_seconds_bucket{route="choose",le="0.01"}', values: 0+1000x15 15900+900x20 }
      - { series: 'pullarm_request_duration_seconds_bucket{route="choose",le="0.25"}', values: 0+1000x36 }
      - { series: 'pullarm_request_duration_seconds_bucket{route="choose",le="+Inf"}', values: 0+1000x36 }
      - { series: 'pullarm_request_duration_seconds_bucket{route="report",le="0.25"}', values: 0x36 }
      - { series: 'pullarm_request_duration_seconds_bucket{route="report",le="+Inf"}', values: 0+10x36 }
    alert_rule_test:
      - { eval_time: 15m, alertname: PullarmSlow, exp_alerts: [] }
      - eval_time: 35m
        alertname: PullarmSlow
        exp_alerts:
          - exp_labels: { route: choose, severity: page }
            exp_annotations:
              summary: The slowest 1% of choose requests are too slow.
              runbook: docs/runbook.md#pullarmslow

  - name: a large backlog, and a small one that never drains
    interval: 1m
    input_series:
      - { series: 'pullarm_log_backlog_events{experiment="large"}', values: 90000x10 600000x130 }
      - { series: 'pullarm_log_backlog_events{experiment="stuck"}', values: 5+5x140 }
      - { series: 'pullarm_log_backlog_events{experiment="draining"}', values: 10x60 5 20x80 }
      - { series: 'pullarm_log_backlog_events{experiment="idle"}', values: 0x140 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PullarmLogBacklog, exp_alerts: [] }
      - eval_time: 20m
        alertname: PullarmLogBacklog
        exp_alerts:
          - exp_labels: { experiment: large, severity: page }
            exp_annotations:
              summary: The events of large are not reaching the log.
              runbook: docs/runbook.md#pullarmlogbacklog
      - eval_time: 130m
        alertname: PullarmLogBacklog
        exp_alerts:
          - exp_labels: { experiment: large, severity: page }
            exp_annotations:
              summary: The events of large are not reaching the log.
              runbook: docs/runbook.md#pullarmlogbacklog
          - exp_labels: { experiment: stuck, severity: page }
            exp_annotations:
              summary: The events of stuck are not reaching the log.
              runbook: docs/runbook.md#pullarmlogbacklog
