rule_files: [../rules/recording.yml, ../rules/alerts.yml]
evaluation_interval: 2m
group_eval_order: [pullarm-recording, pullarm-recording-slow, pullarm-service, pullarm-experiments]

tests:
  - name: a harmed guardrail, until the experiment is paused
    interval: 1m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 1x30 }
      - { series: 'pullarm_experiment_paused{experiment="home"}', values: 0x20 1x10 }
      - { series: 'pullarm_guardrail_harmed{experiment="home",arm="b",metric="latency",instance="a"}', values: 0x5 1x25 }
      - { series: 'pullarm_guardrail_harmed{experiment="home",arm="b",metric="latency",instance="b"}', values: 0x5 1x25 }
      - { series: 'pullarm_guardrail_harmed{experiment="home",arm="b",metric="errors"}', values: 0x30 }
      - { series: 'pullarm_experiment_phase{experiment="over"}', values: 2x30 }
      - { series: 'pullarm_guardrail_harmed{experiment="over",arm="b",metric="latency"}', values: 1x30 }
    alert_rule_test:
      - { eval_time: 4m, alertname: PullarmGuardrailHarmed, exp_alerts: [] }
      - eval_time: 14m
        alertname: PullarmGuardrailHarmed
        exp_alerts:
          - exp_labels: { experiment: home, arm: b, metric: latency, severity: page }
            exp_annotations:
              summary: b harms latency in home.
              runbook: docs/runbook.md#pullarmguardrailharmed
      - { eval_time: 26m, alertname: PullarmGuardrailHarmed, exp_alerts: [] }

  - name: an alarm in explore, and one that another alert covers
    interval: 1m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 0x20 }
      - { series: 'pullarm_alarm{experiment="home",code="harm",arm="b",metric="ms"}', values: 1x20 }
      - { series: 'pullarm_alarm{experiment="home",code="sample_ratio"}', values: 1x20 }
    alert_rule_test:
      - { eval_time: 4m, alertname: PullarmAlarm, exp_alerts: [] }
      - eval_time: 14m
        alertname: PullarmAlarm
        exp_alerts:
          - exp_labels: { experiment: home, code: harm, arm: b, metric: ms, severity: ticket }
            exp_annotations:
              summary: home raises the alarm harm.
              runbook: docs/runbook.md#pullarmalarm

  - name: a lasting mismatch, a passing one and a concluded one
    interval: 1m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 1x60 }
      - { series: 'pullarm_srm_alarm{experiment="home"}', values: 0x10 1x50 }
      - { series: 'pullarm_experiment_phase{experiment="passing"}', values: 1x60 }
      - { series: 'pullarm_srm_alarm{experiment="passing"}', values: 0x40 1x20 }
      - { series: 'pullarm_experiment_phase{experiment="over"}', values: 2x60 }
      - { series: 'pullarm_srm_alarm{experiment="over"}', values: 1x60 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PullarmSampleRatioMismatch, exp_alerts: [] }
      - eval_time: 50m
        alertname: PullarmSampleRatioMismatch
        exp_alerts:
          - exp_labels: { experiment: home, severity: ticket }
            exp_annotations:
              summary: The arms of home do not hold their planned shares.
              runbook: docs/runbook.md#pullarmsampleratiomismatch

  - name: rewards stop after two hours
    interval: 1m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="home",reason="sampled"}', values: 0+100x300 }
      - { series: 'pullarm_rewards_total{experiment="home",status="recorded"}', values: 0+5x120 600x180 }
      - { series: 'pullarm_last_reward_timestamp_seconds{experiment="home"}', values: 0+60x120 7200x180 }
      # They go on.
      - { series: 'pullarm_experiment_phase{experiment="fine"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="fine",reason="sampled"}', values: 0+100x300 }
      - { series: 'pullarm_rewards_total{experiment="fine",status="recorded"}', values: 0+5x300 }
      - { series: 'pullarm_last_reward_timestamp_seconds{experiment="fine"}', values: 0+60x300 }
      # Too few are expected for an hour without one to mean anything.
      - { series: 'pullarm_experiment_phase{experiment="rare"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="rare",reason="sampled"}', values: 0+100x300 }
      - { series: 'pullarm_rewards_total{experiment="rare",status="recorded"}', values: 0x119 1x180 }
      - { series: 'pullarm_last_reward_timestamp_seconds{experiment="rare"}', values: _x120 7200x180 }
      # The traffic stopped too.
      - { series: 'pullarm_experiment_phase{experiment="night"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="night",reason="sampled"}', values: 0+100x120 12000x180 }
      - { series: 'pullarm_rewards_total{experiment="night",status="recorded"}', values: 0+5x120 600x180 }
      - { series: 'pullarm_last_reward_timestamp_seconds{experiment="night"}', values: 0+60x120 7200x180 }
    alert_rule_test:
      - { eval_time: 170m, alertname: PullarmRewardsStopped, exp_alerts: [] }
      - eval_time: 200m
        alertname: PullarmRewardsStopped
        exp_alerts:
          - exp_labels: { experiment: home, severity: page }
            exp_annotations:
              summary: home has had traffic but no reward for an hour.
              runbook: docs/runbook.md#pullarmrewardsstopped

  - name: rewards were never wired up
    interval: 2m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="home",reason="sampled"}', values: 0+100x300 }
      - { series: 'pullarm_experiment_phase{experiment="fine"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="fine",reason="sampled"}', values: 0+100x300 }
      - { series: 'pullarm_rewards_total{experiment="fine",status="recorded"}', values: 0+5x300 }
      - { series: 'pullarm_last_reward_timestamp_seconds{experiment="fine"}', values: 0+120x300 }
      - { series: 'pullarm_experiment_phase{experiment="trial-run"}', values: 0x300 }
      - { series: 'pullarm_decisions_total{experiment="trial-run",reason="sampled"}', values: 0+1x300 }
    alert_rule_test:
      - { eval_time: 5h, alertname: PullarmNoRewards, exp_alerts: [] }
      - eval_time: 7h
        alertname: PullarmNoRewards
        exp_alerts:
          - exp_labels: { experiment: home, severity: ticket }
            exp_annotations:
              summary: home has traffic but has never had a reward.
              runbook: docs/runbook.md#pullarmnorewards

  - name: regret per trial stays up for a day
    interval: 4m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 0x420 }
      - { series: 'pullarm_expected_regret_per_trial{experiment="home"}', values: 0.01x420 }
      - { series: 'pullarm_expected_reward_per_trial{experiment="home"}', values: 0.05x420 }
      - { series: 'pullarm_arm_trials{experiment="home",arm="a"}', values: 0+2000x420 }
      - { series: 'pullarm_experiment_phase{experiment="learning"}', values: 0x420 }
      - { series: 'pullarm_expected_regret_per_trial{experiment="learning"}', values: 0.02-0.00003x420 }
      - { series: 'pullarm_expected_reward_per_trial{experiment="learning"}', values: 0.05x420 }
      - { series: 'pullarm_arm_trials{experiment="learning",arm="a"}', values: 0+2000x420 }
      # Nothing worth having is left to gain.
      - { series: 'pullarm_experiment_phase{experiment="settled"}', values: 0x420 }
      - { series: 'pullarm_expected_regret_per_trial{experiment="settled"}', values: 0.0002x420 }
      - { series: 'pullarm_expected_reward_per_trial{experiment="settled"}', values: 0.05x420 }
      - { series: 'pullarm_arm_trials{experiment="settled",arm="a"}', values: 0+2000x420 }
      # Too little traffic to learn from.
      - { series: 'pullarm_experiment_phase{experiment="thin"}', values: 0x420 }
      - { series: 'pullarm_expected_regret_per_trial{experiment="thin"}', values: 0.01x420 }
      - { series: 'pullarm_expected_reward_per_trial{experiment="thin"}', values: 0.05x420 }
      - { series: 'pullarm_arm_trials{experiment="thin",arm="a"}', values: 0+5x420 }
      # A fixed split keeps its regret by design.
      - { series: 'pullarm_experiment_phase{experiment="frozen"}', values: 0x100 1x320 }
      - { series: 'pullarm_expected_regret_per_trial{experiment="frozen"}', values: 0.01x420 }
      - { series: 'pullarm_expected_reward_per_trial{experiment="frozen"}', values: 0.05x420 }
      - { series: 'pullarm_arm_trials{experiment="frozen",arm="a"}', values: 0+2000x420 }
    alert_rule_test:
      - { eval_time: 23h, alertname: PullarmRegretNotFalling, exp_alerts: [] }
      - eval_time: 27h
        alertname: PullarmRegretNotFalling
        exp_alerts:
          - exp_labels: { experiment: home, severity: ticket }
            exp_annotations:
              summary: The regret per trial of home has not fallen in a day.
              runbook: docs/runbook.md#pullarmregretnotfalling

  - name: a fifth of rewards are rejected
    interval: 1m
    input_series:
      - { series: 'pullarm_experiment_phase{experiment="home"}', values: 1x180 }
      - { series: 'pullarm_rewards_total{experiment="home",status="recorded"}', values: 0+8x180 }
      - { series: 'pullarm_rewards_total{experiment="home",status="expired"}', values: 0+2x180 }
      # Retries are not rejections, and neither are the rewards of units outside the experiment.
      - { series: 'pullarm_experiment_phase{experiment="fine"}', values: 1x180 }
      - { series: 'pullarm_rewards_total{experiment="fine",status="recorded"}', values: 0+8x180 }
      - { series: 'pullarm_rewards_total{experiment="fine",status="duplicate"}', values: 0+8x180 }
      - { series: 'pullarm_rewards_total{experiment="fine",status="ignored"}', values: 0+30x180 }
      # Too few for a share to mean anything.
      - { series: 'pullarm_experiment_phase{experiment="rare"}', values: 1x180 }
      - { series: 'pullarm_rewards_total{experiment="rare",status="expired"}', values: 0+0.1x180 }
    alert_rule_test:
      - { eval_time: 10m, alertname: PullarmRewardsRejected, exp_alerts: [] }
      - eval_time: 120m
        alertname: PullarmRewardsRejected
        exp_alerts:
          - exp_labels: { experiment: home, status: expired, severity: ticket }
            exp_annotations:
              summary: Too many rewards for home are expired.
              runbook: docs/runbook.md#pullarmrewardsrejected
