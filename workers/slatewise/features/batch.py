"""A batch of requests with all their features, as padded arrays: for serving, replay and training alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np

from slatewise.arrays import Array, Floats, Ints, Keys, Tokens
from slatewise.events.types import Candidates
from slatewise.features import signals
from slatewise.features.counts import COUNTS
from slatewise.features.encoding import Encoding, normal_scores
from slatewise.features.history import History
from slatewise.features.keys import distinct, keys_of
from slatewise.features.layout import Layout
from slatewise.telemetry import MISSING_FEATURES

_MOST_CELLS = 25_600
_MISSING_ITEM, _MISSING_USER = MISSING_FEATURES.labels("item"), MISSING_FEATURES.labels("user")


class Source(Protocol):
    ttls: dict[str, float]
    """Seconds for which each view's values hold. A view that is not named never expires."""

    def users(self, user_ids: Sequence[str | None]) -> tuple[Array, list[History]]:
        """A row and a history for each."""

    def items(self, item_ids: Sequence[str], which: Ints, keys: Keys) -> tuple[Array, Array]:
        """A row and the counts of `item_ids[at]` for each `at` in `which`; `keys` are theirs."""


class NoFeatures:
    """The source of last resort, which knows only ids."""

    def __init__(self, encoding: Encoding) -> None:
        self.ttls: dict[str, float] = {}
        self._encoding = encoding

    def users(self, user_ids: Sequence[str | None]) -> tuple[Array, list[History]]:
        return self._encoding.user.layout.blank(user_ids), [[] for _ in user_ids]

    def items(self, item_ids: Sequence[str], which: Ints, keys: Keys) -> tuple[Array, Array]:
        return self._encoding.item.layout.blank([item_ids[at] for at in which]), np.zeros(len(which), COUNTS)


@dataclass
class Batch:
    """`item_*` have a row for each distinct item, and `user_*` one for each request, context included."""

    requests: Sequence[Candidates]
    layout: Layout
    histories: list[History]
    index: Ints  # (requests, candidates): the item's row, or -1 for padding
    signals: Floats  # (requests, candidates, signals)
    item_rows: Array
    item_values: Floats
    item_tokens: Tokens
    item_codes: Ints
    item_terms: Tokens
    user_rows: Array
    user_values: Floats
    user_codes: Ints
    user_terms: Tokens

    def attribute(self, name: str) -> Tokens | None:
        """Each candidate's value of a categorical feature, or its first value of a list."""
        field = self.layout.token_fields.get(name)
        return None if field is None else self.item_tokens[:, field.start][self.index]


def runs(requests: Sequence[Candidates]) -> Iterator[slice]:
    """Cut requests into runs that pad well, and whose arrays stay small."""
    start = widest = cells = 0
    for at, request in enumerate(requests):
        width = max(len(request.item_ids), request.list_size**2 // 16, 1)
        padded = (at - start + 1) * max(widest, width)
        if at > start and padded > min(_MOST_CELLS, 3 * (cells + width) + 2000):
            yield slice(start, at)
            start, widest, cells = at, 0, 0
        widest, cells = max(widest, width), cells + width
    if requests:
        yield slice(start, len(requests))


def gather(requests: Sequence[Candidates], source: Source, encoding: Encoding) -> Batch:
    item, user, context = encoding.item, encoding.user, encoding.context
    times = np.array([request.time for request in requests])
    user_rows, histories = source.users([request.user_id for request in requests])
    user_rows, own_row = _unexpired(user.layout, source.ttls, user_rows, np.arange(len(requests)), times)
    user_rows = user_rows.take(own_row)
    context_rows = context.layout.blank([None] * len(requests))
    context.layout.update(
        context_rows, np.arange(len(requests)), [request.context for request in requests], times
    )

    count = np.array([len(request.item_ids) for request in requests])
    lists = list(chain.from_iterable(histories))
    lengths = np.array([sum([len(past.item_ids) for past in history]) for history in histories])
    item_ids = list(chain.from_iterable([event.item_ids for event in chain(requests, lists)]))  # type: ignore[attr-defined]
    keys = keys_of(item_ids)
    first, number = distinct(keys)
    rows, counts = source.items(item_ids, first, keys[first])
    if source.ttls:
        asked = np.concatenate([times.repeat(count), times.repeat(lengths)])
        rows, fresh = _unexpired(item.layout, source.ttls, rows, number, asked)
        counts = counts.take(_origins(number, fresh, len(rows)))
        number = fresh
    if not len(rows):  # padding points at the last row, so there must be one
        rows, counts = item.layout.blank([None]), np.zeros(1, COUNTS)

    real = np.arange(max(count.max(), 1)) < count[:, None]
    index = np.full(real.shape, -1, np.int32)
    index[real] = number[: count.sum()]
    past = signals.Past(
        np.concatenate([[0], lengths.cumsum()]),
        number[count.sum() :],
        np.fromiter(chain.from_iterable([past.weights for past in lists]), np.float32),
        np.fromiter(chain.from_iterable([past.expected for past in lists]), np.float32),
    )
    tokens, values = np.ascontiguousarray(rows["tokens"]), item.scale(rows["values"])
    user_tokens, context_tokens = user_rows["tokens"].copy(), context_rows["tokens"].copy()
    user_values, context_values = user.scale(user_rows["values"]), context.scale(context_rows["values"])
    scores = _scores(requests, real, encoding.score_knots)
    ranked = slice(max(index.max(), 0) + 1)  # items that are only in a history come later
    _MISSING_ITEM.inc(_missing(item.layout, rows[ranked]))
    _MISSING_USER.inc(_missing(user.layout, user_rows))
    return Batch(
        requests=requests,
        layout=item.layout,
        histories=histories,
        index=index,
        signals=signals.derive(
            item.layout,
            index,
            scores,
            tokens,
            values,
            counts,
            past,
            user_tokens[:, 0].copy(),
            encoding.usual_rate,
        ),
        item_rows=rows[ranked],
        item_values=values[ranked],
        item_tokens=tokens[ranked],
        item_codes=item.codes(tokens[ranked]),
        item_terms=item.terms(tokens[ranked], rows["values"][ranked], values[ranked]),
        user_rows=user_rows,
        user_values=np.hstack([user_values, context_values]),
        user_codes=np.hstack(
            [user.codes(user_tokens), _after(user.vocabulary, context.codes(context_tokens[:, 1:]))]
        ),
        user_terms=np.hstack(
            [
                user.terms(user_tokens, user_rows["values"], user_values),
                context.terms(context_tokens, context_rows["values"], context_values)[:, 1:],
            ]
        ),
    )


def _after(vocabulary: Tokens, codes: Ints) -> Ints:
    """Context codes follow the users' in one embedding table."""
    return codes + (codes > 0) * np.int32(len(vocabulary))


def _scores(requests: Sequence[Candidates], real: Array, knots: Floats) -> Floats:
    scores = np.full(real.shape, np.nan, np.float32)
    for row, request in zip(scores, requests, strict=True):
        if request.scores:
            row[: len(request.scores)] = request.scores
    return normal_scores(scores.reshape(-1, 1), knots).reshape(real.shape)


def _unexpired(
    layout: Layout, ttls: dict[str, float], rows: Array, used: Ints, times: Array
) -> tuple[Array, Ints]:
    """Blank what had expired when each use was asked for. A row is copied if its uses disagree."""
    for column, view in enumerate(layout.views):
        if view in ttls and (expired := rows["times"][used, column] + ttls[view] < times).any():
            first, renumbered = distinct((2 * used + expired).astype(np.uint64))
            rows, used = rows.take(used[first]), renumbered
            layout.forget(rows, np.flatnonzero(expired[first]), view)
    return rows, used


def _origins(before: Ints, after: Ints, rows: int) -> Ints:
    origins = np.zeros(rows, np.intp)
    origins[after] = before
    return origins


def _missing(layout: Layout, rows: Array) -> int:
    texts = rows["tokens"][:, [field.start for field in layout.token_fields.values()]]
    return int(np.count_nonzero(np.isnan(rows["values"])) + texts.size - np.count_nonzero(texts))
