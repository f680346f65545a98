"""Shows how one request's list came about."""

from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from slatewise.arrays import sigmoid
from slatewise.features import signals
from slatewise.features.layout import Feature
from slatewise.features.store import Store
from slatewise.features.values import from_cell
from slatewise.ranking.reranker import Explanation
from slatewise.replay.terminal import plain

_RUNNERS_UP = 5


def show(explanation: Explanation, store: Store, console: Console) -> None:
    scored, choice, bundle = explanation.scored, explanation.choice, explanation.bundle
    [request], [winner], [history] = scored.batch.requests, choice.winners, scored.batch.histories
    strategy = explanation.ranking.strategy
    console.print(plain(f"Request {request.request_id}: strategy {strategy}, model version {bundle.version}"))
    [user] = _stored(store, bundle.manifest.features["user"], [request.user_id])
    clicks = sum(weight > 0 for past in history for weight in past.weights)
    seen = sum(len(past.item_ids) for past in history)
    console.print(
        plain(f"User {request.user_id or '(anonymous)'}: {user}. History: {clicks} clicks in {seen} seen")
    )
    console.print(plain(f"Context: {_described(request.context)}"))
    console.print(_candidates(explanation, store))
    proposals = _table("Proposals", "proposal", "expected clicks", "expected views", "list")
    for at, name in enumerate(choice.names):
        items = " ".join(request.item_ids[item] for item in choice.lists[0, at] if item >= 0)
        figures = f"{choice.rewards[0, at]:.4f}", f"{choice.verdict.reach[0, at].sum():.2f}"
        proposals.add_row(name, *figures, plain(items), style="bold" if at == winner else None)
    console.print(proposals)
    console.print(plain(_reason(explanation)))


def _candidates(explanation: Explanation, store: Store) -> Table:
    scored, choice = explanation.scored, explanation.choice
    [request], [winner] = scored.batch.requests, choice.winners
    model, chances = sigmoid(scored.model_logits[0]), sigmoid(scored.pool.logits[0])
    listed = [item for item in choice.lists[0, winner].tolist() if item >= 0]
    by_ctr = np.argsort(-chances[: len(request.item_ids), 0], kind="stable").tolist()
    items = listed + [item for item in by_ctr if item not in listed][:_RUNNERS_UP]
    features = _stored(
        store, explanation.bundle.manifest.features["item"], [request.item_ids[at] for at in items]
    )
    columns = "slot", "item", "came", "model", "prfm", "ctr", "next", "in list", "reach", "signal", "features"
    table = _table("The list, then the best of the rest", *columns)
    names = signals.names(scored.batch.layout)
    telling = [at for at, name in enumerate(names) if name.startswith(("fit", "click ratio"))]
    for slot, item in enumerate(items):
        in_list = (
            [f"{part[0, winner, slot]:.3f}" for part in choice.verdict] if slot < len(listed) else ["", ""]
        )
        strongest = max(telling, key=lambda at: abs(scored.batch.signals[0, item, at]))
        table.add_row(
            str(slot + 1) if slot < len(listed) else "",
            plain(request.item_ids[item]),
            str(item + 1),
            *(f"{figure:.3f}" for figure in (model[item, 0], scored.prfm[0, item], *chances[item])),
            *in_list,
            plain(f"{names[strongest]} {scored.batch.signals[0, item, strongest]:+.2f}"),
            plain(features[slot]),
        )
    table.caption = (
        "came: incoming place. model: its click chance. ctr: that with PRFM and the counts blended in. "
        "in list: that in its slot, under DPWN. signal: the strongest streaming feature."
    )
    return table


def _reason(explanation: Explanation) -> str:
    choice = explanation.choice
    [winner], [rewards], [lists] = choice.winners, choice.rewards, choice.lists
    reason = f"{choice.names[winner]} won, with {rewards[winner]:.4f} expected clicks"
    rivals = np.flatnonzero((lists != lists[winner]).any(axis=1))
    if len(rivals):
        rival = rivals[rewards[rivals].argmax()]
        views = choice.verdict.reach[0].sum(axis=1)
        reason += (
            f": {rewards[winner] / rewards[rival] - 1:+.1%} on the best other list, "
            f"from {choice.names[rival]}, "
            f"by {views[winner] / views[rival] - 1:+.1%} in slots seen and "
            f"{rewards[winner] * views[rival] / (rewards[rival] * views[winner]) - 1:+.1%} in clicks for each"
        )
    relaxed = explanation.constraints.relaxed[0]
    return f"{reason}." + (f" Rules that gave way: {', '.join(relaxed)}." if relaxed else "")


def _table(title: str, *columns: str) -> Table:
    table = Table(title=title, title_justify="left", caption_justify="left", box=None, pad_edge=False)
    for column in columns:
        table.add_column(column, overflow="fold")
    return table


def _stored(store: Store, features: list[Feature], ids: list[Any]) -> list[str]:
    wanted = {each.view: [other.name for other in features if other.view == each.view] for each in features}
    columns = store.catalog.read(wanted, ids)
    rows = [
        {each.name: from_cell(columns[each.view, each.name][at]) for each in features}
        for at in range(len(ids))
    ]
    return [_described(row) for row in rows]


def _described(features: dict[str, Any]) -> str:
    def short(value: Any) -> str:
        if isinstance(value, list):
            return "/".join(map(short, value[:3])) + "/…" * (len(value) > 3)
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    return (
        " ".join(f"{name}={short(value)}" for name, value in features.items() if value is not None) or "none"
    )
