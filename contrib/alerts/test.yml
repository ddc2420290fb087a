# promtool test rules test.yml
rule_files: [rules.yml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'stowage_leader{job="a",instance="1"}', values: 1x30}
      - {series: 'stowage_leader{job="a",instance="2"}', values: 0x30}
      - {series: 'stowage_last_pass_timestamp_seconds{job="a",instance="1"}', values: 0+60x30}
      - {series: 'stowage_last_pass_timestamp_seconds{job="a",instance="2"}', values: 0x30}
      - {series: 'stowage_application_state{state="applied"}', values: 1x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: each rule fires
    interval: 1m
    input_series:
      - {series: 'stowage_leader{job="a"}', values: 0x1500}
      - {series: 'stowage_leader{job="b"}', values: 1x1500}
      - {series: 'stowage_last_pass_timestamp_seconds{job="b"}', values: 0x1500}
      - {series: stowage_task_failing, values: 1x1500}
      - {series: stowage_awaits_confirmation, values: 1x1500}
      - {series: 'stowage_application_state{state="rolled back"}', values: 1x1500}
      - {series: stowage_application_healthy, values: 0x1500}
      - {series: stowage_application_drifted_objects, values: 2x1500}
      - {series: stowage_slo_violated, values: 1x1500}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 25h
        exp_samples: [{labels: "{}", value: 8}]
