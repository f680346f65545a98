"""Every Prometheus metric that the workers expose."""

from prometheus_client import Counter, Gauge, Histogram

SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

LISTS = Counter("slatewise_lists", "Lists chosen, by the proposal that won", ["strategy", "proposal"])
DEGRADED = Counter("slatewise_degraded", "Answers in the incoming order", ["reason"])
RELAXED = Counter("slatewise_rules_relaxed", "Answers for which a rule could not hold", ["rule"])
STAGE_SECONDS = Histogram(
    "slatewise_stage_seconds", "Time of each stage for a batch", ["stage"], buckets=SECONDS
)
CACHE_READS = Counter("slatewise_cache_reads", "Item cache look-ups", ["result"])
MISSING_FEATURES = Counter("slatewise_missing_features", "Values replaced by their default", ["entity"])
FEATURE_AGE = Gauge("slatewise_feature_age_seconds", "Mean time since the last batch's items were read")
EVICTIONS = Counter("slatewise_evictions", "Entries dropped to stay under a cap", ["table"])
MODEL_VERSION = Gauge("slatewise_model_version", "The model version in service")
MODEL_TRAINED = Gauge("slatewise_model_trained_timestamp_seconds", "When the version in service was trained")

LEARNED = Counter("slatewise_learned_lists", "Feedback records, by what became of them", ["result"])
PRFM_PAIRS = Counter("slatewise_prfm_pairs", "Pairs that PRFM was trained on")
PRFM_LOSS = Gauge("slatewise_prfm_loss", "PRFM's recent loss, measured before each list is learned from")
PRFM_DELTAS = Counter("slatewise_prfm_deltas", "PRFM updates read, by what became of them", ["result"])
PRFM_STEP = Gauge("slatewise_prfm_step", "The step of the PRFM weights in use")
PRFM_UPDATED = Gauge("slatewise_prfm_updated_timestamp_seconds", "When the PRFM weights in use last changed")

RECORDS = Counter("slatewise_records", "Records read", ["topic"])
LAG = Gauge("slatewise_lag_records", "Records not yet read in this worker's partitions", ["topic"])
MISSED = Counter(
    "slatewise_missed_records", "Records that retention deleted before they were read", ["topic"]
)
DEAD_LETTERS = Counter("slatewise_dead_letters", "Records that could not be used", ["stage"])
ANSWER_SECONDS = Histogram(
    "slatewise_answer_seconds", "From a request's record to its confirmed answer", buckets=SECONDS
)
JOINED = Counter("slatewise_joined_lists", "Feedback records published", ["clicked"])
JOIN_UNUSED = Counter("slatewise_join_unused", "Events that gave no label", ["reason"])
JOIN_OPEN = Gauge("slatewise_join_open_windows", "Requests that the join holds")
JOIN_COMPLETE = Gauge(
    "slatewise_join_complete_timestamp_seconds", "The join has all that was sent before this"
)
STORE_RETRIES = Counter(
    "slatewise_store_retries", "Writes to the online store that failed and will be retried"
)
LEARNER_ACTIVE = Gauge("slatewise_learner_active", "1 in the learn worker that writes, 0 on standby")
CHECKPOINTED = Gauge("slatewise_checkpoint_timestamp_seconds", "When the learner last saved a checkpoint")
