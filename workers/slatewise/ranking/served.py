"""The `served` records of a batch: each list with its features and scores as they were used."""

import numpy as np

from slatewise.arrays import Array, Ints
from slatewise.events.types import FORMAT, MAX_LIST_SIZE, Served
from slatewise.features.batch import Batch
from slatewise.features.keys import keys_of, salt_of
from slatewise.ranking.context import ContextModel
from slatewise.ranking.judge import Scored
from slatewise.scoring.bundle import Bundle

_SLOT_FACTORS = keys_of([str(slot) for slot in range(MAX_LIST_SIZE)]) | np.uint64(1)


def listed(batch: Batch, lists: Ints) -> tuple[list[list[str]], list[str]]:
    """Each list's item ids, and its own id, which depends only on the request and those items."""
    item_ids = [
        [request.item_ids[at] for at in row if at >= 0]
        for request, row in zip(batch.requests, lists.tolist(), strict=True)
    ]
    tokens = batch.item_tokens[:, 0][np.take_along_axis(batch.index, lists, axis=1)] * (lists >= 0)
    requests = keys_of([request.request_id for request in batch.requests], salt_of("list_id"))
    keys = requests + tokens.astype(np.uint64) @ _SLOT_FACTORS[: lists.shape[1]]
    return item_ids, [f"{key:016x}" for key in keys.tolist()]


def served(
    bundle: Bundle, batch: Batch, lists: Ints, scored: Scored | None = None, prfm_version: str | None = None
) -> list[Served]:
    """Without `scored`, the lists still teach PRFM and the streaming features, but not the blend."""
    cells = lists + batch.index.shape[1] * np.arange(len(lists))[:, None]
    rows = batch.index.take(cells)
    terms, values = batch.item_terms.take(rows, axis=0), batch.item_rows["values"][rows]
    logits: Array = np.zeros((len(lists), 0), np.float32)
    signals, blend = logits, []
    if scored:
        # In context, or the blend would learn the neighbours' effects again as if they were the item's own.
        alone, context = (
            scored.model_logits.reshape(-1, 2).take(cells, axis=0),
            ContextModel(**bundle.part("context")),
        )
        logits = context.in_context(batch.item_values, batch.item_tokens, rows, lists >= 0, alone)[0][..., 0]
        blend = scored.blend.tolist()
        signals = scored.blend_signals.reshape(batch.index.size, -1).take(cells, axis=0)
    declared = [feature.name for feature in bundle.encoding.context.layout.features]
    expected = bundle.encoding.slot_rates[: lists.shape[1]].tolist()
    return [
        Served(
            format=FORMAT,
            request_id=request.request_id,
            list_id=list_id,
            item_ids=item_ids,
            time=request.time,
            user_id=request.user_id,
            context={name: request.context[name] for name in declared if name in request.context},
            model_version=bundle.version,
            prfm_version=prfm_version,
            expected=expected[: (size := len(item_ids))],
            user_terms=batch.user_terms[at].tobytes(),
            item_terms=terms[at, :size].tobytes(),
            item_values=values[at, :size].tobytes(),
            logits=logits[at, :size].tobytes(),
            signals=signals[at, :size].tobytes(),
            blend=blend,
        )
        for at, (request, item_ids, list_id) in enumerate(
            zip(batch.requests, *listed(batch, lists), strict=True)
        )
    ]
