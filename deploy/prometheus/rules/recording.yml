# Counters are each replica's own, so they add up. Gauges come from Redis, so replicas agree.
groups:
  - name: pullarm-recording
    rules:
      - record: experiment_reason:pullarm_decisions:rate5m
        expr: sum by (experiment, reason) (rate(pullarm_decisions_total[5m]))
      - record: experiment:pullarm_degraded:ratio_rate5m
        expr: |
          sum by (experiment) (experiment_reason:pullarm_decisions:rate5m{reason="degraded"})
            / sum by (experiment) (experiment_reason:pullarm_decisions:rate5m)
      - record: route:pullarm_request_duration_seconds:p99_rate5m
        expr: |
          histogram_quantile(0.99,
            sum by (route, le) (rate(pullarm_request_duration_seconds_bucket[5m])))
      - record: experiment:pullarm_phase:max
        expr: max by (experiment) (pullarm_experiment_phase)
      # The phase again, of experiments that are randomising: not paused, and not concluded.
      - record: experiment:pullarm_running_phase:max
        expr: |
          experiment:pullarm_phase:max < 2
            unless max by (experiment) (pullarm_experiment_paused) == 1
      - record: experiment:pullarm_log_backlog_events:max
        expr: max by (experiment) (pullarm_log_backlog_events)

  - name: pullarm-recording-slow
    interval: 2m
    rules:
      - record: experiment:pullarm_recorded_decisions:increase1h
        expr: |
          sum by (experiment) (
            increase(pullarm_decisions_total{reason=~"sampled|sticky|split"}[1h]))
      - record: experiment:pullarm_recorded_rewards:increase1h
        expr: sum by (experiment) (increase(pullarm_rewards_total{status="recorded"}[1h]))
      # Without duplicates, which are retries.
      - record: experiment_status:pullarm_rewards:increase1h
        expr: sum by (experiment, status) (increase(pullarm_rewards_total{status!="duplicate"}[1h]))
      # The rewards that the last hour's decisions would bring at the last week's rate.
      - record: experiment:pullarm_usual_rewards:increase1h
        expr: |
          experiment:pullarm_recorded_decisions:increase1h
            * sum_over_time(experiment:pullarm_recorded_rewards:increase1h[7d])
            / (sum_over_time(experiment:pullarm_recorded_decisions:increase1h[7d]) > 0)
      - record: experiment:pullarm_trials:sum
        expr: sum by (experiment) (max by (experiment, arm) (pullarm_arm_trials))
      - record: experiment:pullarm_regret_per_trial:avg1h
        expr: max by (experiment) (avg_over_time(pullarm_expected_regret_per_trial[1h]))
      - record: experiment:pullarm_reward_per_trial:max
        expr: max by (experiment) (pullarm_expected_reward_per_trial)
