# The gateway's default alerts, for a site that alerts from Prometheus. It expects the job `hermes-gw`.
groups:
  - name: hermes-gw
    rules:
      - alert: HermesDown
        expr: up{job="hermes-gw"} == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: HermesMeanCost
        expr: sum(increase(hermes_cost_usd_total[1h])) / (sum(increase(hermes_turns_total[1h])) > 0) > 0.05
        labels: {severity: warning}
        annotations: {summary: "A turn has cost more than $0.05 on average over the last hour."}
      - alert: HermesHourlyCost
        expr: sum(increase(hermes_cost_usd_total[1h])) > 5
        labels: {severity: critical}
        annotations: {summary: "More than $5 was spent in the last hour."}
      - alert: HermesSlowTurns
        expr: histogram_quantile(0.95, sum by (le) (rate(hermes_turn_seconds_bucket[15m]))) > 15
        labels: {severity: warning}
        annotations: {summary: "One turn in twenty takes more than 15 s."}
      - alert: HermesToolFailures
        expr: sum(rate(hermes_tool_calls_total{outcome!="ok"}[30m])) / sum(rate(hermes_tool_calls_total[30m])) > 0.1
        labels: {severity: warning}
        annotations: {summary: "More than 10% of tool calls fail."}
      - alert: HermesErrors
        expr: sum(rate(hermes_turns_total{outcome="failed"}[1h])) / sum(rate(hermes_turns_total[1h])) > 0.05
        labels: {severity: critical}
        annotations: {summary: "More than 5% of turns fail."}
      - alert: HermesChannelDown
        expr: hermes_channel_health == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The channel {{ $labels.channel }} is unhealthy."}
      - alert: HermesDeadLetters
        expr: hermes_channel_dead_letters > 0
        labels: {severity: warning}
        annotations: {summary: "Replies on {{ $labels.channel }} could not be delivered."}
      - alert: HermesModelDown
        expr: hermes_model_up == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The model {{ $labels.model }} keeps failing."}
      - alert: HermesDiskFull
        expr: hermes_disk_used_ratio > 0.9
        labels: {severity: critical}
        annotations: {summary: "The data directory's disk on {{ $labels.instance }} is over 90% full."}
