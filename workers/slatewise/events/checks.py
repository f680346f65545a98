"""The limits and tidying that every event from outside goes through, whatever its encoding."""

import math
import reprlib
from collections.abc import Callable, Sized
from typing import Any, TypeVar

from slatewise.errors import BadEvent
from slatewise.events.times import LATEST
from slatewise.events.types import (
    FORMAT,
    MAX_CANDIDATES,
    MAX_ID_BYTES,
    MAX_LIST_SIZE,
    MAX_RECORD_BYTES,
    Activity,
    Candidates,
    DeadLetter,
    Event,
    Feedback,
    Interaction,
    Item,
    Reranked,
    Rules,
    Served,
    User,
)

MAX_EXCLUDED = 10_000
MAX_SPACING_RULES = 16
MAX_BOOST = 1e6
MAX_NESTING = 8
FLOAT32_MAX = 3.4e38
_EXACT_IN_A_DOUBLE = 2**53
_SAFE_LENGTHS = frozenset(range(1, MAX_ID_BYTES // 4 + 1))  # a character is at most 4 bytes

E = TypeVar("E", bound=Event)


def checked(event: E) -> E:
    """Bring an event to the form that the cores rely on, in place, or raise `BadEvent`."""
    _CHECKS[type(event)](event)
    return event


def check_size(record: Sized) -> None:
    if len(record) > MAX_RECORD_BYTES:
        raise BadEvent(f"the record is over the limit of 1 MB ({MAX_RECORD_BYTES} bytes)")


def check_id(field: str, value: str | int) -> str:
    text = str(value)
    if not text:
        raise BadEvent(f"{field}: an id is missing or empty")
    if len(text.encode()) > MAX_ID_BYTES:
        raise BadEvent(f"{field}: {reprlib.repr(text)} is over the limit of {MAX_ID_BYTES} bytes an id")
    return text


def _optional_id(field: str, value: str | int | None) -> str | None:
    return None if value is None or value == "" else check_id(field, value)


def _ids(field: str, values: list[Any], limit: int, counted: str = "items") -> list[str]:
    _at_most(field, len(values), limit, counted)
    try:
        lengths = set(map(len, values))
    except TypeError:  # integer ids
        values = list(map(str, values))
        lengths = set(map(len, values))
    if not lengths <= _SAFE_LENGTHS:
        return [check_id(field, value) for value in values]
    return values


def _at_most(field: str, count: int, limit: int, counted: str) -> None:
    if count > limit:
        raise BadEvent(f"{field}: {count} is over the limit of {limit} {counted}")


def _within(field: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise BadEvent(f"{field}: {reprlib.repr(value)} is not between {low:g} and {high:g}")


def _one_each(field: str, values: Sized, item_ids: Sized) -> None:
    if len(values) != len(item_ids):
        raise BadEvent(f"{field}: {len(values)} values for {len(item_ids)} items")


def _finite(field: str, values: list[float]) -> list[float]:
    """Numbers too large for float32, in which the cores work, become its largest."""
    if math.hypot(*values) <= FLOAT32_MAX:
        return values
    if not all(map(math.isfinite, values)):
        raise BadEvent(f"{field}: every value must be finite")
    return [max(-FLOAT32_MAX, min(value, FLOAT32_MAX)) for value in values]


def _distinct(item_ids: list[str], numbers: list[float]) -> tuple[list[str], list[float]]:
    """Keep each item's first place, and the number that goes with it."""
    if len(set(item_ids)) == len(item_ids):
        return item_ids, numbers
    first: dict[str, int] = {}
    for place, item_id in enumerate(item_ids):
        first.setdefault(item_id, place)
    return list(first), [numbers[place] for place in first.values()] if numbers else []


def usable_features(field: str, values: dict[str, Any]) -> dict[str, Any]:
    """Keep what can be a feature: a scalar or a flat list. Null means absent."""
    kept = {}
    for name, value in values.items():
        if (scalar := _scalar(value)) is not None:
            kept[name] = scalar
        elif isinstance(value, (list, dict)):
            _check_nesting(field, value, MAX_NESTING)
            if isinstance(value, list):
                kept[name] = [scalar for entry in value if (scalar := _scalar(entry)) is not None]
    return kept


def _scalar(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):  # one that a double would round is an id, and keeps its digits
        return value if abs(value) <= _EXACT_IN_A_DOUBLE else str(value)
    return None


def _check_nesting(field: str, value: list[Any] | dict[str, Any], levels: int) -> None:
    if not levels:
        raise BadEvent(f"{field}: nesting is over the limit of {MAX_NESTING} levels")
    for entry in value.values() if isinstance(value, dict) else value:
        if isinstance(entry, (list, dict)):
            _check_nesting(field, entry, levels - 1)


def _item(event: Item) -> None:
    event.item_id = check_id("item_id", event.item_id)
    event.features = usable_features("features", event.features)


def _user(event: User) -> None:
    event.user_id = check_id("user_id", event.user_id)
    event.features = usable_features("features", event.features)


def _owner(event: Candidates | Reranked | Interaction | Served | Activity) -> None:
    event.request_id = check_id("request_id", event.request_id)
    event.user_id = _optional_id("user_id", event.user_id)


def _candidates(event: Candidates) -> None:
    _owner(event)
    item_ids = _ids("item_ids", event.item_ids, MAX_CANDIDATES, "candidates")
    if event.scores:
        _one_each("scores", event.scores, item_ids)
    if event.list_size < 0 or event.list_size % 1:
        raise BadEvent("list_size: must be a whole number, and not negative")
    if event.list_size > MAX_LIST_SIZE:
        raise BadEvent(f"list_size: over the limit of {MAX_LIST_SIZE} slots")
    event.item_ids, event.scores = _distinct(item_ids, _finite("scores", event.scores))
    event.list_size = min(int(event.list_size), len(event.item_ids))
    event.context = usable_features("context", event.context)
    if event.rules is not None:
        _rules(event.rules)


def _rules(rules: Rules) -> None:
    rules.exclude = _ids("rules.exclude", rules.exclude, MAX_EXCLUDED)
    _ids("rules.pins", list(rules.pins), MAX_LIST_SIZE)
    _ids("rules.boosts", list(rules.boosts), MAX_CANDIDATES)
    _at_most("rules.spacing", len(rules.spacing), MAX_SPACING_RULES, "rules")
    for slot in rules.pins.values():
        _within("rules.pins", slot, 1, MAX_LIST_SIZE)
    for factor in rules.boosts.values():
        _within("rules.boosts", factor, 1 / MAX_BOOST, MAX_BOOST)
    for spacing in rules.spacing:
        check_id("rules.spacing.attribute", spacing.attribute)
        _within("rules.spacing.at_most", spacing.at_most, 1, MAX_LIST_SIZE)
        _within("rules.spacing.within", spacing.within, 1, MAX_LIST_SIZE)
    if rules.hold_back is not None:
        _within("rules.hold_back", rules.hold_back, 0, LATEST)


def _reranked(event: Reranked) -> None:
    _owner(event)
    event.list_id = _optional_id("list_id", event.list_id)
    item_ids = _ids("item_ids", event.item_ids, MAX_LIST_SIZE, "slots")
    if event.propensities:
        _one_each("propensities", event.propensities, item_ids)
    for chance in event.propensities:
        _within("propensities", chance, 0, 1)
    _finite("expected_clicks", [event.expected_clicks or 0])
    _finite("expected_views", [event.expected_views or 0])
    if event.model_version is not None:
        _within("model_version", event.model_version, 0, 2**63 - 1)
    event.item_ids, event.propensities = _distinct(item_ids, event.propensities)


def _interaction(event: Interaction) -> None:
    _owner(event)
    event.list_id = _optional_id("list_id", event.list_id)
    event.type = check_id("type", event.type.strip().lower())
    event.item_ids = _ids("item_ids", event.item_ids, MAX_CANDIDATES)


def _format(version: int) -> None:
    if version != FORMAT:
        raise BadEvent(f"format: this Slatewise reads version {FORMAT}, not {reprlib.repr(version)}")


def _list(event: Served | Activity) -> None:
    _format(event.format)
    _owner(event)
    _within("time", event.time, 0, LATEST)
    _ids("item_ids", event.item_ids, MAX_LIST_SIZE, "slots")
    if event.expected:
        _one_each("expected", event.expected, event.item_ids)
        event.expected = _finite("expected", event.expected)


def _labels(event: Activity | Feedback, item_ids: list[str]) -> None:
    _one_each("seen", event.seen, item_ids)
    _one_each("weights", event.weights, item_ids)
    event.weights = _finite("weights", event.weights)


def _served(event: Served) -> None:
    _list(event)
    event.context = usable_features("context", event.context)
    event.blend = _finite("blend", event.blend)
    column = 4 * len(event.item_ids)
    if len(event.user_terms) % 4:
        raise BadEvent("user_terms: not a whole number of uint32 values")
    for field, size, fits in (
        ("item_terms", len(event.item_terms), column and len(event.item_terms) % column == 0),
        ("item_values", len(event.item_values), column and len(event.item_values) % column == 0),
        ("logits", len(event.logits), len(event.logits) == column),
        ("signals", len(event.signals), len(event.signals) == column * len(event.blend)),
    ):
        if size and not fits:
            raise BadEvent(f"{field}: {size} bytes do not fit {len(event.item_ids)} slots")


def _activity(event: Activity) -> None:
    _list(event)
    _labels(event, event.item_ids)


def _feedback(event: Feedback) -> None:
    _format(event.format)
    _served(event.served)
    _labels(event, event.served.item_ids)


_CHECKS: dict[type[Event], Callable[[Any], None]] = {
    Item: _item,
    User: _user,
    Candidates: _candidates,
    Reranked: _reranked,
    Interaction: _interaction,
    Served: _served,
    Activity: _activity,
    Feedback: _feedback,
    DeadLetter: lambda _: None,
}
