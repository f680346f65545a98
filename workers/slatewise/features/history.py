"""A user's recent history: the latest lists, each cut to the slots that were seen."""

from collections.abc import Sequence

import msgspec

from slatewise.events.types import FORMAT, Activity

History = list[Activity]

encode_history = msgspec.msgpack.Encoder().encode
decode_history = msgspec.msgpack.Decoder(History).decode


def extended(history: History, activity: Activity, slots: int) -> History:
    """The history with this activity in it, oldest first. Repeats and the order of arrival change nothing."""
    same = [past for past in history if past.request_id == activity.request_id]
    others = [past for past in history if past.request_id != activity.request_id] if same else history
    lists = sorted(
        [*others, _seen_slots([*same, activity], slots)], key=lambda past: (past.time, past.request_id)
    )
    held = sum(len(past.item_ids) for past in lists)
    while held > slots:
        held -= len(lists.pop(0).item_ids)
    return [past for past in lists if past.item_ids]


def _seen_slots(versions: Sequence[Activity], most: int) -> Activity:
    slots: dict[str, tuple[float, float]] = {}
    for version in versions:
        for item_id, seen, weight, expected in zip(
            version.item_ids, version.seen, version.weights, version.expected, strict=True
        ):
            if seen:
                known = slots[item_id][0] if item_id in slots else weight
                slots[item_id] = (
                    min(known, weight) if min(known, weight) < 0 else max(known, weight),
                    expected,
                )
    if len(slots) > most:
        slots = dict(sorted(slots.items(), key=lambda slot: not slot[1][0])[:most])  # interactions first
    return Activity(
        format=FORMAT,
        request_id=versions[0].request_id,
        time=min(version.time for version in versions),
        item_ids=list(slots),
        seen=[True] * len(slots),
        weights=[weight for weight, _ in slots.values()],
        expected=[expected for _, expected in slots.values()],
    )
