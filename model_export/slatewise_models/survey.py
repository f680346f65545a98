"""Training's first pass over a log, which fixes the encoding of the features."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np

from slatewise.arrays import Array, Floats, Tokens
from slatewise.errors import SlatewiseError
from slatewise.events.types import FORMAT, MAX_LIST_SIZE, Feedback, Interaction, Item, Served
from slatewise.features.encoding import Encoder, Encoding, fit_knots
from slatewise.features.keys import id_tokens
from slatewise.features.layout import MAX_LIST_WIDTH, MAX_VECTOR_WIDTH, Feature, Layout, clean
from slatewise.learning.join import Join
from slatewise.ranking.context import SLOT_BUCKETS
from slatewise.replay.episodes import Episode, Request
from slatewise.settings import Settings

_MOST_LISTS = 100_000
_MOST_ROWS = 200_000
_MOST_TOKENS = 2000  # of one feature
_MOST_IDS = 100_000
_FEWEST_SLOTS = 20  # in which a token was seen, or it gets no embedding
_FEWEST_HOLDERS = 10  # a rarer token would only be a second name for an item, and learn its noise
_NO_DEPTH_NEXT = 0.85


class Survey:
    def __init__(self, settings: Settings, episodes: Iterable[Episode], requests: int) -> None:
        self.requests = self.slots = self.attribute_codes = 0
        self._records: dict[str, dict[str, dict[str, Any]]] = {"item": {}, "user": {}, "context": {}}
        self._seen: dict[str, Counter[str | None]] = {entity: Counter() for entity in self._records}
        self._scores: list[float] = []
        self._by_slot = np.zeros((2, MAX_LIST_SIZE))  # seen, and clicked
        self._could_leave = self._left = 0
        join, stride = Join(settings.join), requests // _MOST_LISTS + 1
        for event in episodes:
            if isinstance(event, Request):
                self.requests, self.slots = self.requests + 1, self.slots + len(event.logged.item_ids)
                self.last_request = event.time
                if self.requests % stride == 0:
                    self._count(join.close(event.time))
                    join.add(self._sample(event))
            elif isinstance(event, Interaction):
                if event.request_id in join:
                    join.add(event)
            else:
                entity, id_ = ("item", event.item_id) if isinstance(event, Item) else ("user", event.user_id)
                if id_ in (records := self._records[entity]) or len(records) < _MOST_ROWS:
                    records.setdefault(id_, {}).update(event.features)
        self._count(join.close(np.inf))
        seen, clicked = self._by_slot.sum(axis=1)
        if not 0 < clicked < seen:
            raise SlatewiseError(
                f"nothing to learn from: {self.requests} requests, "
                f"with {clicked:.0f} clicks in {seen:.0f} seen slots"
            )
        self.has_depth = self._left > 0.005 * self._could_leave
        self.mean_next = 1 - self._left / self._could_leave if self.has_depth else _NO_DEPTH_NEXT

    def encoding(self, features: dict[str, list[Feature]]) -> Encoding:
        item, user, context = (self._encoder(entity, features[entity]) for entity in self._records)
        return Encoding(
            item, user, context, fit_knots(np.array(self._scores, np.float32)[:, None]), self._slot_rates()
        )

    def _sample(self, request: Request) -> Served:
        asked = request.candidates
        self._records["context"][asked.request_id] = asked.context
        self._scores += asked.scores[len(self._records["context"]) % 7 :: 7]
        shown = request.logged.item_ids
        return Served(
            format=FORMAT,
            request_id=asked.request_id,
            list_id="",
            item_ids=shown,
            time=asked.time,
            user_id=asked.user_id,
        )

    def _count(self, feedbacks: list[Feedback]) -> None:
        for feedback in feedbacks:
            served, seen = feedback.served, feedback.seen
            self._by_slot[:, : len(seen)] += [seen, feedback.clicked]
            self._seen["item"].update(
                item_id for item_id, was in zip(served.item_ids, seen, strict=True) if was
            )
            self._seen["user"][served.user_id] += sum(seen)
            self._seen["context"][served.request_id] += sum(seen)
            self._could_leave += sum(seen[:-1])
            self._left += any(seen) and not seen[-1]

    def _slot_rates(self) -> Floats:
        """Each bucket of slots leans on the one above it, so deep slots with few rows get a sound rate."""
        seen, clicked = (np.bincount(SLOT_BUCKETS, row) for row in self._by_slot)
        rates = [clicked.sum() / seen.sum()]
        for bucket_seen, bucket_clicked in zip(seen, clicked, strict=True):
            rates.append((bucket_clicked + 200 * rates[-1]) / (bucket_seen + 200))
        return np.maximum(np.array(rates[1:])[SLOT_BUCKETS].round(6), 1e-6)

    def _encoder(self, entity: str, features: list[Feature]) -> Encoder:
        ids, records = list(self._records[entity]), list(self._records[entity].values())
        layout = Layout(entity, [_with_width(feature, records) for feature in features])
        rows = layout.blank(ids)
        layout.update(rows, np.arange(len(ids)), records, np.zeros(len(ids)))
        slots = np.array([self._seen[entity][id_] for id_ in ids])
        known = [_common(rows["tokens"][:, field], slots) for field in layout.token_fields.values()]
        if entity == "item":  # ids come last: the network gives them a bias, and no embedding
            self.attribute_codes = sum(map(len, known))
            seen = self._seen[entity].most_common(_MOST_IDS)
            known.append(id_tokens(entity, [item_id for item_id, times in seen if times > 1]))
        vocabulary = np.concatenate([np.zeros(0, np.uint32), *known])
        _, first = np.unique(vocabulary, return_index=True)
        return Encoder(layout, fit_knots(rows["values"]), vocabulary[np.sort(first)])


def _with_width(feature: Feature, records: Sequence[dict[str, Any]]) -> Feature:
    if feature.kind not in ("list", "vector"):
        return feature
    lengths = [
        len(value) for record in records if (value := clean(feature.kind, record.get(feature.name)))
    ] or [1]
    if feature.kind == "list":
        return msgspec.structs.replace(feature, width=min(max(lengths), MAX_LIST_WIDTH))
    [(width, _)] = Counter(lengths).most_common(1)
    if width > MAX_VECTOR_WIDTH:
        raise SlatewiseError(
            f"the vector {feature.name!r} has {width} numbers; the limit is {MAX_VECTOR_WIDTH}"
        )
    return msgspec.structs.replace(feature, width=width)


def _common(tokens: Tokens, slots: Array) -> Tokens:
    present = tokens > 0
    distinct, number, holders = np.unique(tokens[present], return_inverse=True, return_counts=True)
    seen = np.bincount(number, np.broadcast_to(slots[:, None], tokens.shape)[present], len(distinct))
    common = np.flatnonzero((seen >= _FEWEST_SLOTS) & (holders >= min(_FEWEST_HOLDERS, len(tokens) / 50)))
    return distinct[common[np.argsort(-seen[common], kind="stable")[:_MOST_TOKENS]]]
