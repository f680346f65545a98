"""Erasing a user from the store and the model."""

from slatewise.features.store import Store
from slatewise.learning.checkpoint import Checkpoints
from slatewise.settings import Settings
from slatewise.streams.admin import require_topics
from slatewise.streams.blocking import Writer
from slatewise.streams.cluster import connect
from slatewise.streams.internal import ERASURE, owner_key
from slatewise.streams.stage import slot_of


def erase_user(settings: Settings, user_id: str) -> None:
    """With a cluster, the learn worker owns PRFM and is asked through Kafka. Without one, it is done here."""
    if settings.kafka.brokers:
        _ask_workers(settings, user_id)
    elif (checkpoints := Checkpoints(settings)).exists():
        learner, offsets = checkpoints.take_over()
        learner.erase_user(user_id)
        checkpoints.save(learner, offsets)
    Store(settings.features).erase_user(user_id)


def _ask_workers(settings: Settings, user_id: str) -> None:
    """On the user's own partition, so that it follows whatever of theirs is still on its way to the store."""
    cluster, topic, key = connect(settings.kafka), settings.topics.activity, owner_key("user", user_id)
    require_topics(settings, cluster)
    with Writer(settings, cluster) as writer:
        partition = slot_of(key) % len(writer.producer.partitions_for(topic))
        writer.send(topic, key, user_id.encode(), ERASURE, partition)
