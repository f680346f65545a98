"""What `init` works out from a log: the kind of each feature, and the settings that depend on its pace."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from slatewise.events.types import EXPOSURE, Candidates, Interaction, Item, LogEvent, User
from slatewise.features.layout import MAX_VECTOR_WIDTH

_SAMPLE = 20_000
_TIMED_REQUESTS = 200_000
_DAY = 86_400
_DECIMAL = re.compile(r"-?\d+\.\d+")


class Survey:
    def __init__(self, events: Iterable[LogEvent]) -> None:
        self._samples: dict[str, defaultdict[str, dict[str, Any]]] = {
            entity: defaultdict(dict) for entity in ("item", "user", "context")
        }
        self._delays: dict[bool, list[float]] = {}  # of exposures, and of the far rarer rest
        self._exposures = 0
        self._first = self._last = 0.0
        asked: dict[str, float] = {}
        for event in events:
            if isinstance(event, Candidates):
                self._first, self._last = self._first if asked else event.time, event.time
                if len(asked) < _TIMED_REQUESTS:
                    asked[event.request_id] = event.time
                self._sample("context", event.request_id, event.context)
            elif isinstance(event, Interaction):
                self._exposures += event.type == EXPOSURE
                if event.request_id in asked:
                    self._delays.setdefault(event.type == EXPOSURE, []).append(
                        event.time - asked[event.request_id]
                    )
            elif isinstance(event, Item):
                self._sample("item", event.item_id, event.features)
            elif isinstance(event, User):
                self._sample("user", event.user_id, event.features)

    def _sample(self, entity: str, id_: str, features: dict[str, Any]) -> None:
        for name, value in features.items():
            if value is not None and len(sample := self._samples[entity][name]) < _SAMPLE:
                sample[id_] = value

    def kinds(self, entity: str) -> dict[str, str]:
        taken = {"", f"{entity}_id", "event_timestamp"}
        kinds = {}
        for name, sample in sorted(self._samples[entity].items()):
            # The offline store's column names ignore letter case.
            kinds[name] = "ignore" if name.lower() in taken else kind_of(name, list(sample.values()))
            taken.add(name.lower())
        return kinds

    def settings(self) -> dict[str, Any]:
        span = self._last - self._first
        join: dict[str, Any] = {"all_seen": not self._exposures}
        if self._delays:
            slow = max(float(np.quantile(delays, 0.99)) for delays in self._delays.values())
            join["window"] = max(10, round(2 * slow))
        lives = ((span / 32, 60, _DAY), (span / 6, 300, 7 * _DAY), (2 * span, 3600, 90 * _DAY))
        context = {name: kind for name, kind in self.kinds("context").items() if kind != "ignore"}
        half_lives = [round(min(max(life, least), most)) for life, least, most in lives]
        return {"features": {"half_lives": half_lives, "context": context}, "join": join}


def kind_of(name: str, values: list[Any]) -> str:
    """Free text and texts that nearly never repeat are ignored: no two items could share them."""
    names_a_thing = name.lower().endswith(("_id", "_ids"))
    if any(isinstance(value, list) for value in values):
        lists = [value for value in values if isinstance(value, list) and value] or [[]]
        parts = [part for value in lists for part in value]
        [(width, same_width)] = Counter(map(len, lists)).most_common(1)
        measured = all(isinstance(part, int | float) for part in parts) and any(
            isinstance(p, float) for p in parts
        )
        if measured and not names_a_thing and same_width >= 0.9 * len(lists):
            return "vector" if width <= MAX_VECTOR_WIDTH else "ignore"
        return "list"
    if sum(map(_is_amount, values)) > 0.5 * len(values) and not names_a_thing:
        return "numeric"
    texts = [str(value) for value in values if not isinstance(value, dict)]
    unique = len(texts) >= 30 and len(set(texts)) > 0.9 * len(texts)
    return "ignore" if not texts or unique or np.mean([len(text) for text in texts]) > 100 else "categorical"


def _is_amount(value: Any) -> bool:
    """Digits with no decimal point may be a code, such as a zip code, and stay text."""
    return isinstance(value, int | float) or (isinstance(value, str) and bool(_DECIMAL.fullmatch(value)))
