rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: a healthy stack raises nothing, though each role exposes the others' gauges at 0
    interval: 1m
    input_series:
      - {series: 'up{job="slatewise", role="rerank"}', values: 1x30}
      - {series: 'up{job="slatewise", role="join"}', values: 1x30}
      - {series: 'up{job="slatewise", role="learn"}', values: 1x30}
      - {series: 'slatewise_answer_seconds_count{role="rerank"}', values: 0+6000x30}
      - {series: 'slatewise_degraded_total{role="rerank", reason="model_deadline"}', values: 0+1x30}
      - {series: 'slatewise_joined_lists_total{role="join", clicked="true"}', values: 0+600x30}
      - {series: 'slatewise_model_version{role="rerank"}', values: 3x30}
      - {series: 'slatewise_model_version{role="join"}', values: 0x30}
      - {series: 'slatewise_learner_active{role="learn", instance="a"}', values: 1x30}
      - {series: 'slatewise_learner_active{role="learn", instance="b"}', values: 0x30}
      - {series: 'slatewise_join_complete_timestamp_seconds{role="join"}', values: 0+60x30}
      - {series: 'slatewise_join_complete_timestamp_seconds{role="rerank"}', values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}

  - name: a dead role, degraded answers and a first loss to retention each raise their alert
    interval: 1m
    input_series:
      - {series: 'up{job="slatewise", role="rerank"}', values: 1x30}
      - {series: 'up{job="slatewise", role="join"}', values: 0x30}
      - {series: 'up{job="slatewise", role="learn"}', values: 1x30}
      - {series: 'slatewise_answer_seconds_count{role="rerank"}', values: 0+6000x30}
      - {series: 'slatewise_degraded_total{role="rerank", reason="model_deadline"}', values: 0+600x30}
      - {series: 'slatewise_missed_records_total{role="rerank", topic="candidates"}', values: _x10 7x20}
    promql_expr_test:
      - expr: count by (alertname, role, reason) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SlatewiseRoleDown", role="join"}', value: 1}
          - {labels: '{alertname="SlatewiseAnswersDegraded", reason="model_deadline"}', value: 1}
          - {labels: '{alertname="SlatewiseRecordsMissed", role="rerank"}', value: 1}
