# The thresholds are starting points. After a change: promtool test rules monitoring/alerts.test.yaml
groups:
  - name: reach-fabric
    rules:
      - alert: ReachMetricsDown
        expr: up{job="reach"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} serves no metrics. Run `reach status`."

      - alert: ReachRedisDown
        expr: reach_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.reach_app }} cannot read Redis, so no task moves."

      # Submissions are refused at 75%.
      - alert: ReachRedisNearlyFull
        expr: reach_store_memory_usage_bytes / (reach_store_memory_limit_bytes > 0) > 0.7
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Redis of {{ $labels.reach_app }} is {{ $value | humanizePercentage }} full."

      - alert: ReachNoReplicas
        expr: reach_backlog > 0 and reach_replicas == 0 and reach_paused == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.address }} has work and no replica."

      - alert: ReachBreakerOpen
        expr: reach_breaker_open == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} keeps failing, and its breaker is open."

      - alert: ReachBacklogOld
        expr: reach_backlog_age_seconds > 300 and reach_paused == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A task has waited {{ $value | humanizeDuration }} for a slot at {{ $labels.address }}."

      - alert: ReachAttemptsFailing
        expr: >-
          sum without (outcome) (rate(reach_attempts_total{outcome=~"retry|give_up|fail"}[5m]))
          / sum without (outcome) (rate(reach_attempts_total{outcome=~"done|retry|give_up|fail"}[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the attempts at {{ $labels.address }} fail."

      - alert: ReachTasksFailed
        expr: increase(reach_task_failures_total{reason=~"crashed|deadlock|budget|diverged"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Tasks at {{ $labels.address }} failed with the reason {{ $labels.reason }}."

      - alert: ReachReplicasDying
        expr: increase(reach_replica_deaths_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Replicas of {{ $labels.address }} keep dying."

      - alert: ReachReviewWaiting
        expr: reach_review_tasks > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} failed tasks of {{ $labels.reach_app }} await review."

      - alert: ReachHistoryStalled
        expr: reach_history_stalled == 1
        labels: {severity: critical}
        annotations:
          summary: "The history of {{ $labels.reach_app }} is not being archived, so its Redis is filling up."

      - alert: ReachRateSaturated
        expr: reach_rate_wait_seconds > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A call waits {{ $value | humanizeDuration }} for the rate {{ $labels.rate }}."

      - alert: ReachAlertRaised
        expr: increase(reach_alerts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reach_app }} raised an alert of the kind {{ $labels.kind }}."

      - alert: ReachQuotaUsed
        expr: reach_quota_left == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} has used its daily quota."

      # The baseline is the day before these 15 minutes. Under 50 sends, chance alone moves a rate by 5 points.
      - alert: ReachDeliveryRateLow
        expr: >-
          (
            increase(reach_deliveries_total{state="delivered"}[1d] offset 15m)
            / ignoring (state) (increase(reach_deliveries_total{state="sent"}[1d] offset 15m) >= 50)
          ) - (
            increase(reach_deliveries_total{state="delivered"}[15m])
            / ignoring (state) (increase(reach_deliveries_total{state="sent"}[15m]) >= 50)
          ) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The delivery rate of {{ $labels.address }} is more than 5 points under its baseline."
