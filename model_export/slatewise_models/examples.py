"""Training data: each logged list with its labels, and its features as they stood at the request."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from slatewise.arrays import Array, Bools, Floats, Ints, Tokens
from slatewise.events.types import Candidates, Feedback, Reranked, Served
from slatewise.features import signals
from slatewise.features.batch import Batch, gather
from slatewise.features.layout import Layout
from slatewise.ranking.context import Labels
from slatewise.ranking.experiments import uniform
from slatewise.ranking.ranker import ablated, blend_signals
from slatewise.ranking.served import served
from slatewise.replay.episodes import Episode
from slatewise.replay.walk import Walk, logged_lists
from slatewise.scoring.bundle import Bundle
from slatewise.scoring.model import PRM_DEPTH, Scorer, network_inputs
from slatewise.settings import Ranking

HELD_OUT = 0.15
"""The share of lists that no network learns from. It goes by request id, so all versions share it."""
_MOST_BYTES = 1_600_000_000
_SLOT_BYTES, _COLUMN_BYTES = 600, 12  # at training's peak, copies included
_LONGEST = 64
_MOST_HEADS = 12_000


def most_slots(layout: Layout) -> int:
    """The networks learn from the latest lists that fit in this many slots. PRFM learns from them all."""
    [values], [tokens] = layout.dtype["values"].shape, layout.dtype["tokens"].shape
    return _MOST_BYTES // (_SLOT_BYTES + _COLUMN_BYTES * (values + len(signals.names(layout)) + 2 * tokens))


@dataclass
class Examples:
    """Rows are candidates. `lists` and `heads` hold row numbers, padded with -1."""

    rows: dict[
        str, Array
    ]  # `owner` is a row's list; `logits` and `pv` are there once a model has scored them
    users: dict[str, Array]  # one for each list
    lists: Ints  # (lists, slots): what was shown
    labels: Labels
    held_out: Bools
    heads: Ints  # (some held-out lists, PRM_DEPTH): the top of the incoming order
    head_lists: Ints
    head_slots: Ints  # where each of those was shown, or -1
    item_columns: int

    @property
    def item_values(self) -> Floats:
        return np.ascontiguousarray(self.rows["item_values"][:, : self.item_columns])

    @property
    def item_tokens(self) -> Tokens:
        return self.rows["item_tokens"]

    def inputs(self, rows: Ints) -> dict[str, Array]:
        """The networks' inputs for groups of rows that each belong to one request."""
        owners = self.rows["owner"][rows[:, 0]]
        users = {name: column[owners] for name, column in self.users.items()}
        return users | {name: self.rows[name][rows] for name in ("item_values", "item_codes")}


class Collector:
    def __init__(
        self, walk: Walk, bundle: Bundle, settings: Ranking, skip: int, scorer: Scorer | None = None
    ) -> None:
        """`skip` is the number of early lists that are walked, but not kept."""
        self._walk, self._bundle, self._settings, self._skip, self._scorer = (
            walk,
            bundle,
            settings,
            skip,
            scorer,
        )
        self._rows: defaultdict[str, list[Array]] = defaultdict(list)
        self._users: defaultdict[str, list[Array]] = defaultdict(list)
        self._parts: defaultdict[str, list[Array]] = defaultdict(list)
        self._open: dict[str, int] = {}
        self._labels: dict[int, tuple[bytes, bytes]] = {}
        self._row_count = self._list_count = 0
        self._heads_left = min(_MOST_HEADS, most_slots(bundle.encoding.item.layout) // (2 * PRM_DEPTH))

    def collect(self, episodes: Iterable[Episode]) -> Examples:
        for outcome in self._walk.run(episodes, self._serve):
            if isinstance(outcome, Feedback) and outcome.served.request_id in self._open:
                labels = bytes(outcome.seen[:_LONGEST]), bytes(outcome.clicked[:_LONGEST])
                self._labels[self._open.pop(outcome.served.request_id)] = labels
        lists = _stacked(self._parts["lists"])
        lists = lists[:, : max(int(np.quantile((lists >= 0).sum(axis=1), 0.995, method="higher")), 1)].copy()
        size, none = lists.shape[1], (b"", b"")
        padded = [
            part[:size].ljust(size, b"\0") for at in range(len(lists)) for part in self._labels.get(at, none)
        ]
        seen, clicked = np.frombuffer(b"".join(padded), np.bool_).reshape(-1, 2, size).transpose(1, 0, 2)
        head_slots = _stacked(self._parts["head_slots"], PRM_DEPTH)
        return Examples(
            rows={name: np.concatenate(self._rows.pop(name)) for name in list(self._rows)},
            users={name: np.concatenate(parts) for name, parts in self._users.items()},
            lists=lists,
            labels=Labels.of(lists >= 0, seen, clicked, self._bundle.manifest.has_depth),
            held_out=np.concatenate(self._parts["held_out"]),
            heads=_stacked(self._parts["heads"], PRM_DEPTH),
            head_lists=np.concatenate(self._parts["head_lists"]),
            head_slots=np.where(head_slots < size, head_slots, -1),
            item_columns=len(self._bundle.encoding.item.knots),
        )

    def _serve(self, requests: list[Candidates], logged: list[Reranked]) -> tuple[None, list[Served]]:
        batch, shown = (
            gather(requests, self._walk.features, self._bundle.encoding),
            logged_lists(requests, logged),
        )
        self._skip -= len(requests)
        if self._skip < 0:
            self._keep(ablated(batch, self._settings), shown[:, :_LONGEST])
        return None, served(self._bundle, batch, shown)

    def _keep(self, batch: Batch, shown: Ints) -> None:
        request_ids = [request.request_id for request in batch.requests]
        numbers = self._list_count + np.arange(len(shown))
        held_out = uniform(request_ids, "held out") < HELD_OUT
        owners, slots = np.nonzero(shown >= 0)
        slot_of = np.full(batch.index.shape, -1, np.int32)
        slot_of[owners, shown[owners, slots]] = slots
        headed = held_out & (self._heads_left > 0) & (slot_of[:, :PRM_DEPTH] >= 0).any(axis=1)
        kept = slot_of >= 0
        kept[headed, :PRM_DEPTH] = batch.index[headed, :PRM_DEPTH] >= 0
        row_of = np.where(kept, self._row_count + kept.cumsum().reshape(kept.shape) - 1, -1).astype(np.int32)

        inputs = network_inputs(batch)
        prfm = self._walk.learner.prfm.score(batch.user_terms, batch.item_terms, batch.index)
        columns = {name: inputs.pop(name) for name in ("item_values", "item_codes")}
        columns["blend_signals"] = blend_signals(batch, prfm)
        if self._scorer:
            logits, pv = self._scorer.score(batch)
            columns |= {"logits": logits} | ({} if pv is None else {"pv": pv})
        for name, column in columns.items():
            self._rows[name].append(column[kept])
        self._rows["item_tokens"].append(batch.item_tokens[batch.index[kept]])
        self._rows["owner"].append(numbers[np.nonzero(kept)[0]].astype(np.int32))
        for name, column in inputs.items():
            self._users[name].append(column)
        for name, part in (
            ("lists", np.where(shown >= 0, np.take_along_axis(row_of, shown, axis=1), -1)),
            ("held_out", held_out),
            ("heads", row_of[headed, :PRM_DEPTH]),
            ("head_lists", numbers[headed]),
            ("head_slots", slot_of[headed, :PRM_DEPTH]),
        ):
            self._parts[name].append(part)
        self._open |= zip(request_ids, numbers.tolist(), strict=True)
        self._row_count += int(kept.sum())
        self._list_count += len(shown)
        self._heads_left -= int(headed.sum())


def _stacked(parts: list[Ints], width: int | None = None) -> Ints:
    width = width or max(1, *(part.shape[1] for part in parts))
    stacked, start = np.full((sum(map(len, parts)), width), -1, np.int32), 0
    for part in parts:
        stacked[start : start + len(part), : part.shape[1]] = part
        start += len(part)
    return stacked
