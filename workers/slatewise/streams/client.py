"""What an app needs: ask for a list, and report what the user did with it."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from typing import Self

from kafka.errors import KafkaError

from slatewise.errors import BadEvent, SlatewiseError
from slatewise.events.checks import checked
from slatewise.events.codec import Codec
from slatewise.events.types import EXPOSURE, Candidates, Interaction, Item, Reranked, User
from slatewise.settings import Settings
from slatewise.streams.blocking import Writer, open_consumer, partitions_of
from slatewise.streams.cluster import connect, kafka_errors

log = logging.getLogger(__name__)

NO_ANSWER = "no_answer"
"""`degraded` on a list that the client made itself."""


class Client:
    """One for a process; its methods may be called from any thread.

    with Client(load_settings()) as client:
        answer = client.rerank(Candidates(request_id="r1", item_ids=["a", "b"], time=time.time()))
        client.expose(answer)
        client.click(answer, answer.item_ids[0])
    """

    def __init__(self, settings: Settings) -> None:
        cluster, topics = connect(settings.kafka), settings.topics
        self._codec = Codec(settings.kafka.encoding)
        self._waiting: dict[bytes, Future[Reranked]] = {}
        self._closing = threading.Event()
        with kafka_errors():
            self._consumer = open_consumer(cluster)
            partitions = partitions_of(self._consumer, topics.reranked)
            self._consumer.assign(partitions)
            for partition, end in self._consumer.end_offsets(partitions).items():
                self._consumer.seek(partition, end)
            self._writer = Writer(settings, cluster)
            # A first send would otherwise wait for these, whatever its timeout.
            for topic in (topics.candidates, topics.interactions):
                self._writer.producer.partitions_for(topic)
        self._listener = threading.Thread(target=self._listen, name="slatewise-client", daemon=True)
        self._listener.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Deliver what has been reported, and disconnect."""
        self._closing.set()
        with self._writer:
            self._listener.join()

    def rerank(
        self, request: Candidates, timeout: float = 0.25, headers: Sequence[tuple[str, bytes]] = ()
    ) -> Reranked:
        """A request's list, or after `timeout` seconds the incoming order, marked `no_answer`."""
        try:
            return self.send(request, headers).result(timeout)
        except BadEvent:
            raise
        except (TimeoutError, SlatewiseError) as error:
            log.warning(
                "request %s is shown in the incoming order: %s", request.request_id, str(error) or "timeout"
            )
            self._waiting.pop(request.request_id.encode(), None)
        return Reranked(
            request_id=request.request_id,
            user_id=request.user_id,
            time=request.time,
            item_ids=list(dict.fromkeys(request.item_ids))[: request.list_size],
            strategy="incoming",
            degraded=NO_ANSWER,
        )

    def send(self, request: Candidates, headers: Sequence[tuple[str, bytes]] = ()) -> Future[Reranked]:
        """Ask for a list without waiting. A request that breaks a limit raises `BadEvent`."""
        request = checked(request)
        future = self._waiting.setdefault(request.request_id.encode(), Future())
        self._writer.send_event(request, headers)
        return future

    def expose(self, answer: Reranked, item_ids: Sequence[str] | None = None) -> None:
        """Report the items that came into view. By default, the whole list."""
        self._react(answer, EXPOSURE, answer.item_ids if item_ids is None else item_ids)

    def click(self, answer: Reranked, item_id: str, type: str = "click") -> None:
        """Report a click, or another type that `join.weights` names."""
        self._react(answer, type, [item_id])

    def report(self, *events: Interaction | Item | User) -> None:
        """Send interactions or catalog changes that you have made yourself."""
        for event in events:
            self._writer.send_event(checked(event))

    def _react(self, answer: Reranked, type: str, item_ids: Sequence[str]) -> None:
        # The worker's list for this request may still come, and must not get another list's labels.
        if answer.degraded == NO_ANSWER:
            return
        event = Interaction(
            request_id=answer.request_id, type=type, item_ids=list(item_ids), time=time.time()
        )
        event.user_id, event.list_id = answer.user_id, answer.list_id
        self.report(event)

    def _listen(self) -> None:
        with closing(self._consumer) as consumer:
            while not self._closing.is_set():
                try:
                    batches = consumer.poll(200)
                except KafkaError as error:
                    log.warning("lists cannot be read: %s", error)
                    self._closing.wait(1)
                    continue
                # An answer has its request's key, so other clients' answers need no decoding.
                for record in (record for records in batches.values() for record in records):
                    if (
                        future := self._waiting.pop(record.key, None)
                    ) and future.set_running_or_notify_cancel():
                        try:
                            future.set_result(
                                self._codec.decode(Reranked, record.value, record.timestamp / 1000)
                            )
                        except BadEvent as error:
                            future.set_exception(SlatewiseError(f"its answer cannot be read: {error}"))
