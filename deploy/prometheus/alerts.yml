# Every worker exposes every metric, and a gauge of another role stays at 0: hence the `role` matchers.
groups:
  - name: slatewise
    rules:
      - alert: SlatewiseRoleDown
        expr: >
          max by (role) (up{job="slatewise"}) == 0
          or absent(up{job="slatewise", role="rerank"})
          or absent(up{job="slatewise", role="join"})
          or absent(up{job="slatewise", role="learn"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.role }} worker is up."

      - alert: SlatewiseAnswersDegraded
        expr: >
          sum by (reason) (rate(slatewise_degraded_total[5m]))
          / scalar(sum(rate(slatewise_answer_seconds_count[5m]))) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of answers are in the incoming order: {{ $labels.reason }}."

      - alert: SlatewiseAnswersSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(slatewise_answer_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "p99 from request to answer is {{ $value | humanizeDuration }}."

      - alert: SlatewiseBacklog
        expr: sum by (role, topic) (slatewise_lag_records) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} workers are {{ $value }} records behind in {{ $labels.topic }}."

      # A labelled counter first appears above 0, which `increase` alone would not see.
      - alert: SlatewiseRecordsMissed
        expr: >
          increase(slatewise_missed_records_total[1h]) > 0
          or (slatewise_missed_records_total > 0 unless slatewise_missed_records_total offset 1h)
        labels: {severity: critical}
        annotations:
          summary: "Retention deleted records of {{ $labels.topic }} before they were read."

      - alert: SlatewiseDeadLetters
        expr: sum by (stage) (rate(slatewise_dead_letters_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stage }} keeps refusing records: `slatewise dead-letters` gives the causes."

      - alert: SlatewiseStoreWritesFailing
        expr: sum by (role) (rate(slatewise_store_retries_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.role }} workers cannot write to the online store, so features are going stale."

      - alert: SlatewiseJoinStalled
        expr: time() - min(slatewise_join_complete_timestamp_seconds{role="join"} > 0) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The join is {{ $value | humanizeDuration }} behind, and closes no windows past that."

      - alert: SlatewiseNoClicks
        expr: >
          sum(rate(slatewise_answer_seconds_count[30m])) > 1
          unless sum(rate(slatewise_joined_lists_total{clicked="true"}[30m])) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Lists go out, but no click joins them: check the request ids in the app's interactions."

      - alert: SlatewiseLearnerNotSingle
        expr: sum(slatewise_learner_active{role="learn"}) != 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} learn workers are active, in place of one."

      - alert: SlatewiseCheckpointOld
        expr: >
          time() - max(slatewise_checkpoint_timestamp_seconds{role="learn"}) > 900
          and on () sum(rate(slatewise_learned_lists_total[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The learner has not saved a checkpoint for {{ $value | humanizeDuration }}."

      - alert: SlatewiseWeightsStale
        expr: >
          time() - slatewise_prfm_updated_timestamp_seconds{role="rerank"} > 300
          and on () sum(rate(slatewise_prfm_pairs_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "PRFM learns, but {{ $labels.instance }} does not get its weights."

      - alert: SlatewisePrfmDiverging
        expr: sum(rate(slatewise_learned_lists_total{result="diverged"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "PRFM refuses updates that diverge: lower `prfm.learning_rate`."

      - alert: SlatewiseModelVersionsDiffer
        expr: max(slatewise_model_version{role="rerank"}) != min(slatewise_model_version{role="rerank"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The rerank workers use different model versions: one cannot load the newest."

      - alert: SlatewiseModelOld
        expr: time() - max(slatewise_model_trained_timestamp_seconds{role="rerank"} > 0) > 30 * 86400
        labels: {severity: info}
        annotations:
          summary: "The model in service was trained {{ $value | humanizeDuration }} ago."
