"""What a request's interactions say of its list. Nothing here depends on the order in which they came."""

from collections.abc import Sequence
from typing import TypeVar

from slatewise import settings
from slatewise.events.types import EXPOSURE, Interaction, Reranked, Served

Listed = TypeVar("Listed", Served, Reranked)


def shown_list(lists: Sequence[Listed], interactions: Sequence[Interaction]) -> Listed:
    """Which of a retried request's lists the user got: the one echoed, else the one that was exposed."""
    if len(lists) == 1:
        return lists[0]
    echoed = {event.list_id for event in interactions if event.list_id}
    exposures = [event.item_ids for event in interactions if event.type == EXPOSURE]
    touched = {item for event in interactions for item in event.item_ids}

    def evidence(served: Listed) -> tuple[bool, int, int, float, str]:
        in_order = max((len(ids) for ids in exposures if ids == served.item_ids[: len(ids)]), default=0)
        shared = len(touched.intersection(served.item_ids))
        return served.list_id in echoed, in_order, shared, -served.time, served.list_id or ""

    return max(lists, key=evidence)


def label(
    served: Served, interactions: Sequence[Interaction], rules: settings.Join
) -> tuple[list[bool], list[float], list[str]]:
    """Each slot's `seen` and weight, and a reason for each interaction that could not be used."""
    items = served.item_ids
    seen = [rules.all_seen] * len(items)
    weights = [0.0] * len(items)
    unused = []
    end = served.time + rules.window
    for event in interactions:
        if event.time > end:
            unused.append("late")
        elif event.type == EXPOSURE and event.item_ids == items[: len(event.item_ids)]:
            seen[: len(event.item_ids)] = [True] * len(event.item_ids)
        else:
            for item in event.item_ids:
                if item not in items:
                    unused.append("not_in_list")
                    continue
                slot = items.index(item)
                if event.type == EXPOSURE:
                    seen[slot] = True
                    continue
                seen[: slot + 1] = [True] * (slot + 1)
                old, new = weights[slot], float(rules.weights[event.type])
                weights[slot] = min(old, new) if old < 0 or new < 0 else max(old, new)
    return seen, weights, unused
