"""The topics: making them, and checking that they suit the workers."""

from contextlib import closing
from typing import NamedTuple

from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import TopicAuthorizationFailedError

from slatewise.errors import SlatewiseError
from slatewise.settings import Settings
from slatewise.streams.cluster import MAX_SENT_BYTES, Cluster, connect, kafka_errors

HOUR, DAY = 3600, 86_400


class Layout(NamedTuple):
    partitions: int
    retention: float | None
    """Seconds. None: for ever."""


def layouts(settings: Settings) -> dict[str, Layout]:
    """None is compacted: catalog events and weight deltas are partial, and the rest share keys."""
    topics, count = settings.topics, settings.kafka.partitions
    traffic = [topics.candidates, topics.reranked, topics.interactions, topics.served, topics.feedback]
    return dict.fromkeys([*traffic, topics.activity], Layout(count, 7 * DAY)) | {
        topics.catalog: Layout(count, None),
        topics.joining: Layout(count, 2 * _longest_wait(settings) + DAY),
        topics.prfm_updates: Layout(1, 2 * settings.prfm.checkpoint_interval + 6 * HOUR),
        topics.dead_letters: Layout(1, 30 * DAY),
    }


def create_topics(settings: Settings, cluster: Cluster) -> list[str]:
    """Make the topics that are missing, and name them. Those that exist are left as they are."""
    wanted = layouts(settings)
    with kafka_errors(), closing(KafkaAdminClient(**cluster.blocking_options)) as admin:
        missing = _missing(admin, settings)
        if cluster.in_memory:
            with closing(KafkaProducer(**cluster.blocking_options)) as producer:
                for topic in missing:
                    producer.partitions_for(topic)
        elif missing:
            requests = {topic: _request(wanted[topic], settings) for topic in missing}
            admin.create_topics(requests, wait_for_metadata=True)
    return missing


def require_topics(settings: Settings, cluster: Cluster) -> dict[str, str]:
    """Each topic's unique id. One that a broker made on first use would have the wrong layout."""
    if cluster.in_memory:
        create_topics(settings, cluster)
    with kafka_errors(), closing(KafkaAdminClient(**cluster.blocking_options)) as admin:
        if missing := _missing(admin, settings):
            raise SlatewiseError(_absence(missing))
        described = admin.describe_topics(list(layouts(settings)))
    # Topics have ids from Kafka 2.8 on.
    return {topic["name"]: str(topic.get("topic_id") or cluster.id) for topic in described}


def check_kafka(settings: Settings) -> list[str]:
    """What is wrong with the connection or the topics, each with what to change."""
    try:
        cluster = connect(settings.kafka)
        if cluster.in_memory:
            return []
        with kafka_errors(), closing(KafkaAdminClient(**cluster.blocking_options)) as admin:
            missing = _missing(admin, settings)
            present = [
                ConfigResource(ConfigResourceType.TOPIC, t) for t in layouts(settings) if t not in missing
            ]
            configs = admin.describe_configs(present, config_filter="all")["topic"] if present else {}
    except SlatewiseError as error:
        return [str(error)]
    problems = [_absence(missing)] if missing else []
    for topic, config in configs.items():
        problems += _misconfigured(topic, {name: entry["value"] for name, entry in config.items()}, settings)
    return problems


def _misconfigured(topic: str, config: dict[str, str], settings: Settings) -> list[str]:
    topics, problems = settings.topics, []
    # The app's own topics may be compacted, if its keys allow that.
    ours = topic not in (topics.candidates, topics.interactions, topics.catalog)
    if ours and "compact" in config.get("cleanup.policy", ""):
        problems.append(f"topic {topic} is compacted, which loses records: set its cleanup.policy to delete")
    if ours and int(config.get("max.message.bytes", MAX_SENT_BYTES)) < MAX_SENT_BYTES:
        problems.append(f"topic {topic} refuses large batches: set its max.message.bytes to 1048588 or more")
    needed = {topics.joining: _longest_wait(settings), topics.prfm_updates: settings.prfm.checkpoint_interval}
    least = round(2000 * needed.get(topic, 0))
    if 0 <= int(config.get("retention.ms", -1)) < least:
        problems.append(
            f"topic {topic} forgets what a restart needs: set its retention.ms to {least} or more"
        )
    return problems


def _missing(admin: KafkaAdminClient, settings: Settings) -> list[str]:
    described = admin.describe_topics(list(layouts(settings)))
    if denied := [t["name"] for t in described if t["error_code"] == TopicAuthorizationFailedError.errno]:
        raise SlatewiseError(f"Kafka denies access to {', '.join(denied)}: grant it to kafka.username")
    return sorted(topic["name"] for topic in described if not topic["partitions"])


def _absence(missing: list[str]) -> str:
    return f"Kafka lacks the topics {', '.join(missing)}: run `slatewise topics` to create them"


def _request(layout: Layout, settings: Settings) -> dict[str, object]:
    retention = -1 if layout.retention is None else round(layout.retention * 1000)
    return {
        "num_partitions": layout.partitions,
        "replication_factor": settings.kafka.replication or -1,
        "configs": {"cleanup.policy": "delete", "retention.ms": str(retention)},
    }


def _longest_wait(settings: Settings) -> float:
    return settings.join.window + settings.join.patience
