# Each rule fires for one series and stays quiet for its near miss.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="reach", instance="gone:9464"}', values: 0x30}
      - {series: 'up{job="reach", instance="deployed:9464"}', values: 1x28 0 0}
      - {series: 'up{job="other", instance="other:80"}', values: 0x30}
      - {series: 'reach_store_up{reach_app="cut"}', values: 0x30}
      - {series: 'reach_store_up{reach_app="fine"}', values: 1x30}
      - {series: 'reach_store_memory_usage_bytes{reach_app="full"}', values: 72x30}
      - {series: 'reach_store_memory_limit_bytes{reach_app="full"}', values: 100x30}
      - {series: 'reach_store_memory_usage_bytes{reach_app="trimming"}', values: 60x30}
      - {series: 'reach_store_memory_limit_bytes{reach_app="trimming"}', values: 100x30}
      - {series: 'reach_store_memory_usage_bytes{reach_app="unlimited"}', values: 60x30}
      - {series: 'reach_store_memory_limit_bytes{reach_app="unlimited"}', values: 0x30}
    alert_rule_test:
      - alertname: ReachMetricsDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: reach, instance: "gone:9464"}
            exp_annotations: {summary: "gone:9464 serves no metrics. Run `reach status`."}
      - alertname: ReachRedisDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, reach_app: cut}
            exp_annotations: {summary: "cut cannot read Redis, so no task moves."}
      - alertname: ReachRedisNearlyFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, reach_app: full}
            exp_annotations: {summary: "Redis of full is 72% full."}

  - interval: 1m
    input_series:
      - {series: 'reach_backlog{address="stuck"}', values: 5x30}
      - {series: 'reach_backlog_age_seconds{address="stuck"}', values: 0+60x30}
      - {series: 'reach_replicas{address="stuck"}', values: 0x30}
      - {series: 'reach_paused{address="stuck"}', values: 0x30}
      - {series: 'reach_backlog{address="paused"}', values: 5x30}
      - {series: 'reach_backlog_age_seconds{address="paused"}', values: 0+60x30}
      - {series: 'reach_replicas{address="paused"}', values: 0x30}
      - {series: 'reach_paused{address="paused"}', values: 1x30}
      - {series: 'reach_backlog{address="asleep"}', values: 0x30}
      - {series: 'reach_backlog_age_seconds{address="asleep"}', values: 0x30}
      - {series: 'reach_replicas{address="asleep"}', values: 0x30}
      - {series: 'reach_paused{address="asleep"}', values: 0x30}
      - {series: 'reach_breaker_open{address="channel:mail"}', values: 1x30}
      - {series: 'reach_breaker_open{address="channel:hook"}', values: 0x28 1 1}
    alert_rule_test:
      - alertname: ReachNoReplicas
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, address: stuck}
            exp_annotations: {summary: "stuck has work and no replica."}
      - alertname: ReachBacklogOld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, address: stuck}
            exp_annotations: {summary: "A task has waited 30m 0s for a slot at stuck."}
      - alertname: ReachBreakerOpen
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, address: "channel:mail"}
            exp_annotations: {summary: "channel:mail keeps failing, and its breaker is open."}

  - interval: 1m
    input_series:
      - {series: 'reach_attempts_total{address="flaky", outcome="done"}', values: 0+60x30}
      - {series: 'reach_attempts_total{address="flaky", outcome="retry"}', values: 0+60x30}
      - {series: 'reach_attempts_total{address="patient", outcome="done"}', values: 0+60x30}
      - {series: 'reach_attempts_total{address="patient", outcome="retry"}', values: 0+6x30}
      - {series: 'reach_attempts_total{address="patient", outcome="defer"}', values: 0+600x30}
      - {series: 'reach_task_failures_total{address="looping", reason="deadlock"}', values: 0x28 1 1}
      - {series: 'reach_task_failures_total{address="looping", reason="cancelled"}', values: 0+5x30}
      - {series: 'reach_task_failures_total{address="mended", reason="crashed"}', values: 0 9x29}
      - {series: 'reach_replica_deaths_total{address="leaky"}', values: 0+1x30}
      - {series: 'reach_replica_deaths_total{address="unlucky"}', values: 0x28 1 1}
    alert_rule_test:
      - alertname: ReachAttemptsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, address: flaky}
            exp_annotations: {summary: "50% of the attempts at flaky fail."}
      - alertname: ReachTasksFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, address: looping, reason: deadlock}
            exp_annotations: {summary: "Tasks at looping failed with the reason deadlock."}
      - alertname: ReachReplicasDying
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, address: leaky}
            exp_annotations: {summary: "Replicas of leaky keep dying."}

  - interval: 1m
    input_series:
      - {series: 'reach_review_tasks{reach_app="neglected"}', values: 3x90}
      - {series: 'reach_review_tasks{reach_app="tended"}', values: 3x60 0 3x28}
      - {series: 'reach_rate_wait_seconds{rate="model"}', values: 120x90}
      - {series: 'reach_rate_wait_seconds{rate="search"}', values: 5x90}
    alert_rule_test:
      - alertname: ReachReviewWaiting
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: info, reach_app: neglected}
            exp_annotations: {summary: "3 failed tasks of neglected await review."}
      - alertname: ReachRateSaturated
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, rate: model}
            exp_annotations: {summary: "A call waits 2m 0s for the rate model."}

  - interval: 1m
    input_series:
      - {series: 'reach_alerts_total{reach_app="shop", kind="send_failed"}', values: 0x25 1x4}
      - {series: 'reach_alerts_total{reach_app="shop", kind="blocked_words"}', values: 0 3x29}
      - {series: 'reach_quota_left{address="channel:sms"}', values: 0x30}
      - {series: 'reach_quota_left{address="channel:mail"}', values: 1x30}
    alert_rule_test:
      - alertname: ReachAlertRaised
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, reach_app: shop, kind: send_failed}
            exp_annotations: {summary: "shop raised an alert of the kind send_failed."}
      - alertname: ReachQuotaUsed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, address: "channel:sms"}
            exp_annotations: {summary: "channel:sms has used its daily quota."}

  # After 10 hours, a rate of 95% falls to 89%, to 91%, or to nothing among too few sends. One was always low.
  - interval: 1m
    input_series:
      - {series: 'reach_deliveries_total{address="channel:fallen", state="sent"}', values: 0+100x630}
      - {series: 'reach_deliveries_total{address="channel:fallen", state="delivered"}', values: 0+95x600 57089+89x29}
      - {series: 'reach_deliveries_total{address="channel:dipped", state="sent"}', values: 0+100x630}
      - {series: 'reach_deliveries_total{address="channel:dipped", state="delivered"}', values: 0+95x600 57091+91x29}
      - {series: 'reach_deliveries_total{address="channel:quiet", state="sent"}', values: 0+2x630}
      - {series: 'reach_deliveries_total{address="channel:quiet", state="delivered"}', values: 0+2x600 1200x29}
      - {series: 'reach_deliveries_total{address="channel:low", state="sent"}', values: 0+100x630}
      - {series: 'reach_deliveries_total{address="channel:low", state="delivered"}', values: 0+60x630}
      - {series: 'reach_deliveries_total{address="channel:mute", state="sent"}', values: 0+100x630}
    alert_rule_test:
      - alertname: ReachDeliveryRateLow
        eval_time: 615m
      - alertname: ReachDeliveryRateLow
        eval_time: 620m
        exp_alerts:
          - exp_labels: {severity: warning, address: "channel:fallen"}
            exp_annotations: {summary: "The delivery rate of channel:fallen is more than 5 points under its baseline."}

  - interval: 1m
    input_series:
      - {series: 'reach_history_stalled{reach_app="shop"}', values: 0x4 1x5}
      - {series: 'reach_history_stalled{reach_app="blog"}', values: 0x10}
    alert_rule_test:
      - alertname: ReachHistoryStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, reach_app: shop}
            exp_annotations: {summary: "The history of shop is not being archived, so its Redis is filling up."}
