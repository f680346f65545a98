"""Replay's records made by hand from the simulator, so that the report can be tested without a model."""

from collections import defaultdict
from types import SimpleNamespace

import numpy as np

from slatewise.events.types import Candidates, Feedback, Interaction, Item, Reranked, Served
from slatewise.features.layout import Feature, Layout
from slatewise.replay.ledger import Ledger, Options
from slatewise.replay.report import build_report
from slatewise.replay.run import Step
from slatewise.replay.walk import logged_lists

LAYOUT = Layout("item", [Feature("category", "categorical"), Feature("price", "numeric")])


def simulate(shop, n):
    """A (request, logged list, feedback) for each of `n` requests."""
    requests, logged, reactions = [], {}, defaultdict(lambda: defaultdict(list))
    for event in shop.log(n):
        if isinstance(event, Candidates):
            requests.append(event)
        elif isinstance(event, Interaction):
            reactions[event.request_id][event.type] += event.item_ids
        else:
            logged[event.request_id] = event
    return [
        labelled(
            r, logged[r.request_id], reactions[r.request_id]["click"], reactions[r.request_id]["exposure"]
        )
        for r in requests
    ]


def by_hand(number, candidates, shown, clicked, seen=None, user="u", **logged):
    """Items are letters."""
    request = Candidates(request_id=f"r{number}", user_id=user, item_ids=list(candidates), time=number)
    return labelled(request, answer(request, shown, **logged), clicked, shown if seen is None else seen)


def labelled(request, logged, clicked, seen):
    shown = [item for item in logged.item_ids if item in request.item_ids]
    served = Served(format=1, request_id=request.request_id, list_id="", item_ids=shown, time=request.time)
    weights = [float(item in clicked) for item in shown]
    return (
        request,
        logged,
        Feedback(format=1, served=served, seen=[i in seen for i in shown], weights=weights),
    )


def answer(request, item_ids, **fields):
    return Reranked(request_id=request.request_id, time=request.time, item_ids=list(item_ids), **fields)


def ledger_of(cases, strategies, catalog=(), ctr=lambda request: 0.1, **options):
    """`strategies` maps a name to a function from a request to item ids."""
    features = {item.item_id: item.features for item in catalog if isinstance(item, Item)}
    ids = sorted({item for request, *_ in cases for item in request.item_ids})
    rows, number = LAYOUT.blank(ids), {item: at for at, item in enumerate(ids)}
    LAYOUT.update(rows, np.arange(len(ids)), [features.get(item, {}) for item in ids], np.zeros(len(ids)))
    values = np.nan_to_num((np.log(rows["values"]) - 3.5) / 0.7)
    ledger = Ledger(Options(**options))
    for start in range(0, len(cases), 256):
        requests, logged, feedbacks = zip(*cases[start : start + 256], strict=True)
        index = np.full((len(requests), max(len(r.item_ids) for r in requests) or 1), -1, np.int32)
        chances = np.zeros(index.shape, np.float32)
        for row, request in enumerate(requests):
            index[row, : len(request.item_ids)] = [number[item] for item in request.item_ids]
            chances[row, : len(request.item_ids)] = ctr(request)
        batch = SimpleNamespace(
            layout=LAYOUT,
            index=index,
            item_values=values,
            item_tokens=np.ascontiguousarray(rows["tokens"]),
            signals=np.zeros((*index.shape, 1), np.float32),
        )
        answers = {name: [answer(r, choose(r)) for r in requests] for name, choose in strategies.items()}
        step = Step(
            requests=requests,
            logged=logged,
            answers=answers,
            lists=[logged_lists(requests, each) for each in (logged, *answers.values())],
            batch=batch,
            ctr=chances,
            next=np.full(index.shape, 0.8, np.float32),
            new_user=np.array([request.user_id == "new" for request in requests]),
            new_item=index == number.get("z", -2),
        )
        for record in (step, *reversed(feedbacks)):
            ledger.add(record)
    return ledger


def report_of(*arguments, **options):
    return build_report(ledger_of(*arguments, **options))
