# Prometheus rules, for a job per reconciler that scrapes each of its pods. docs/runbook.md has a row for each.
groups:
  - name: stowage
    rules:
      - alert: StowageHasNoLeader
        expr: max by (job) (stowage_leader) == 0 or absent(stowage_leader)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica leads, so nothing is deployed."}
      - alert: StowageTaskFailing
        expr: stowage_task_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The task {{ $labels.task }} keeps failing."}
      - alert: StowageStalled
        expr: time() - stowage_last_pass_timestamp_seconds > 900 and stowage_leader == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: No pass has ended well for 15 minutes.}
      - alert: StowageAwaitsConfirmation
        expr: stowage_awaits_confirmation == 1
        labels: {severity: warning}
        annotations: {summary: A change waits for `stowage confirm`.}
      - alert: StowageApplicationHeld
        expr: stowage_application_state{state!~"applied|waiting|suspended"} == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.application }} is {{ $labels.state }}."}
      - alert: StowageApplicationUnhealthy
        expr: stowage_application_healthy == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.application }} is unhealthy."}
      - alert: StowageApplicationLeftAlone
        expr: stowage_application_state{state="suspended"} == 1 or stowage_application_drifted_objects > 0
        for: 1d
        labels: {severity: info}
        annotations: {summary: "{{ $labels.application }} has been suspended or drifted for a day."}
      - alert: StowageSloViolated
        expr: stowage_slo_violated == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.application }} violates {{ $labels.slo }}."}
