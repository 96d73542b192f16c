groups:
  - name: pullarm-service
    rules:
      - alert: PullarmDown
        expr: up{job="pullarm"} == 0 or absent(up{job="pullarm"})
        for: 2m
        labels: { severity: page }
        annotations:
          summary: 'Prometheus cannot scrape {{ or $labels.instance "any replica" }}.'
          runbook: docs/runbook.md#pullarmdown

      - alert: PullarmRedisDown
        expr: pullarm_redis_up == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: 'Redis does not answer {{ $labels.instance }}.'
          runbook: docs/runbook.md#pullarmredisdown

      - alert: PullarmDataLost
        expr: max by (experiment) (pullarm_experiment_lost) == 1
        labels: { severity: page }
        annotations:
          summary: 'Redis has lost {{ $labels.experiment }}.'
          runbook: docs/runbook.md#pullarmdatalost

      - alert: PullarmDegraded
        expr: experiment:pullarm_degraded:ratio_rate5m > 0.01
        for: 6m # longer than one brief fault stays in the window
        labels: { severity: page }
        annotations:
          summary: 'Over 1% of the answers for {{ $labels.experiment }} are degraded.'
          runbook: docs/runbook.md#pullarmdegraded

      - alert: PullarmSlow
        expr: |
          route:pullarm_request_duration_seconds:p99_rate5m{route="choose"} > 0.05
            or route:pullarm_request_duration_seconds:p99_rate5m{route="choose-batch"} > 0.2
        for: 10m
        labels: { severity: page }
        annotations:
          summary: 'The slowest 1% of {{ $labels.route }} requests are too slow.'
          runbook: docs/runbook.md#pullarmslow

      - alert: PullarmLogBacklog
        # A quarter of the default cap, or two hours of growth with nothing written.
        expr: |
          experiment:pullarm_log_backlog_events:max > 500000
            or (
              experiment:pullarm_log_backlog_events:max
                > (experiment:pullarm_log_backlog_events:max offset 2h > 0)
              and resets(experiment:pullarm_log_backlog_events:max[2h]) == 0
            )
        for: 5m
        labels: { severity: page }
        annotations:
          summary: 'The events of {{ $labels.experiment }} are not reaching the log.'
          runbook: docs/runbook.md#pullarmlogbacklog

  - name: pullarm-experiments
    rules:
      - alert: PullarmGuardrailHarmed
        expr: |
          max by (experiment, arm, metric) (pullarm_guardrail_harmed) == 1
            and on (experiment) experiment:pullarm_running_phase:max == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: '{{ $labels.arm }} harms {{ $labels.metric }} in {{ $labels.experiment }}.'
          runbook: docs/runbook.md#pullarmguardrailharmed

      - alert: PullarmAlarm
        # The other two alerts of a test cover its proven harm and its sample ratio.
        expr: |
          max by (experiment, code, arm, metric) (pullarm_alarm{code!="sample_ratio"})
            and on (experiment) experiment:pullarm_running_phase:max
            unless on (experiment, arm, metric) pullarm_guardrail_harmed == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.experiment }} raises the alarm {{ $labels.code }}.'
          runbook: docs/runbook.md#pullarmalarm

      - alert: PullarmSampleRatioMismatch
        expr: |
          max by (experiment) (pullarm_srm_alarm) == 1
            and experiment:pullarm_running_phase:max == 1
        for: 30m
        labels: { severity: ticket }
        annotations:
          summary: 'The arms of {{ $labels.experiment }} do not hold their planned shares.'
          runbook: docs/runbook.md#pullarmsampleratiomismatch

      - alert: PullarmRewardsStopped
        # Chance alone gives none where 20 are expected about twice in a billion hours.
        expr: |
          time() - max by (experiment) (pullarm_last_reward_timestamp_seconds) > 3600
            and experiment:pullarm_usual_rewards:increase1h >= 20
            and experiment:pullarm_running_phase:max
        for: 5m
        labels: { severity: page }
        annotations:
          summary: '{{ $labels.experiment }} has had traffic but no reward for an hour.'
          runbook: docs/runbook.md#pullarmrewardsstopped

      - alert: PullarmRewardsRejected
        # Units outside the experiment are ignored by design, so that status needs a higher share.
        expr: |
          (experiment_status:pullarm_rewards:increase1h{status="expired"} >= 20)
              > on (experiment) group_left 0.1 * sum by (experiment) (
                experiment_status:pullarm_rewards:increase1h{status!="ignored"})
            and on (experiment) experiment:pullarm_running_phase:max
          or (experiment_status:pullarm_rewards:increase1h{status="ignored"} >= 500)
              > on (experiment) group_left 0.99 * sum by (experiment) (
                experiment_status:pullarm_rewards:increase1h)
            and on (experiment) experiment:pullarm_running_phase:max
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: 'Too many rewards for {{ $labels.experiment }} are {{ $labels.status }}.'
          runbook: docs/runbook.md#pullarmrewardsrejected

      - alert: PullarmNoRewards
        expr: |
          experiment:pullarm_recorded_decisions:increase1h >= 500
            and experiment:pullarm_running_phase:max
            unless on (experiment) pullarm_last_reward_timestamp_seconds
        for: 6h
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.experiment }} has traffic but has never had a reward.'
          runbook: docs/runbook.md#pullarmnorewards

      - alert: PullarmRegretNotFalling
        # Not down a tenth in a day, still 5% of the reward, and with 500 successes to learn from.
        expr: |
          experiment:pullarm_regret_per_trial:avg1h
              > 0.9 * experiment:pullarm_regret_per_trial:avg1h offset 1d
            and experiment:pullarm_regret_per_trial:avg1h
              > 0.05 * experiment:pullarm_reward_per_trial:max
            and (experiment:pullarm_trials:sum - experiment:pullarm_trials:sum offset 1d)
              * experiment:pullarm_reward_per_trial:max >= 500
            and experiment:pullarm_running_phase:max == 0
            and experiment:pullarm_running_phase:max offset 1d == 0
        for: 2h
        labels: { severity: ticket }
        annotations:
          summary: 'The regret per trial of {{ $labels.experiment }} has not fallen in a day.'
          runbook: docs/runbook.md#pullarmregretnotfalling
