"""The events, as the cores see them: ids are strings and times are epoch seconds.

`protos/` is the schema of record; `codec` turns its two encodings into these types and back.
"""

from typing import Any

from msgspec import Struct

MAX_CANDIDATES = 2000
MAX_LIST_SIZE = 200
MAX_ID_BYTES = 256
MAX_RECORD_BYTES = 1_000_000
DEFAULT_LIST_SIZE = 10
EXPOSURE = "exposure"


class Event(Struct, kw_only=True, omit_defaults=True, gc=False):
    pass


class Item(Event, kw_only=True):
    """New values for some of an item's features. Those that it does not name keep their values."""

    item_id: str
    time: float
    features: dict[str, Any] = {}


class User(Event, kw_only=True):
    user_id: str
    time: float
    features: dict[str, Any] = {}


class Spacing(Event, kw_only=True):
    """At most `at_most` items with one value of `attribute` in any `within` consecutive slots."""

    attribute: str
    at_most: int
    within: int


class Rules(Event, kw_only=True):
    pins: dict[str, int] = {}  # item id to slot, counted from 1
    exclude: list[str] = []
    boosts: dict[str, float] = {}  # item id to a factor on the worth of its clicks
    spacing: list[Spacing] = []
    hold_back: float | None = None  # seconds for which an item that the user saw is not shown again


class Candidates(Event, kw_only=True):
    """A request. Once decoded, `item_ids` are distinct, and `scores` is empty or one for each."""

    request_id: str
    item_ids: list[str]
    time: float
    user_id: str | None = None
    scores: list[float] = []
    list_size: int = DEFAULT_LIST_SIZE
    context: dict[str, Any] = {}
    rules: Rules | None = None


class Reranked(Event, kw_only=True):
    request_id: str
    item_ids: list[str]
    time: float
    user_id: str | None = None
    list_id: str | None = None
    strategy: str | None = None
    proposal: str | None = None
    expected_clicks: float | None = None
    expected_views: float | None = None
    model_version: int | None = None
    prfm_version: str | None = None
    degraded: str | None = None
    relaxed: list[str] = []
    arm: str | None = None
    propensities: list[float] = []  # for each slot, the chance that the policy put this item there


class Interaction(Event, kw_only=True):
    request_id: str
    type: str
    item_ids: list[str]
    time: float
    user_id: str | None = None
    list_id: str | None = None


class Served(Event, kw_only=True):
    """A list with the features and scores behind it. The bytes are little-endian arrays, a row per slot."""

    format: int
    request_id: str
    list_id: str
    item_ids: list[str]
    time: float
    user_id: str | None = None
    context: dict[str, Any] = {}
    model_version: int | None = None
    prfm_version: str | None = None
    expected: list[float] = []  # the usual click rate of each slot
    user_terms: bytes = b""  # uint32: PRFM's inputs for the user and context; 0 is padding
    item_terms: bytes = b""  # uint32 (slots, terms); column 0 is the item's id
    item_values: bytes = b""  # float32 (slots, numeric columns), as read from the store
    logits: bytes = b""  # float32 (slots,): the click logit in context, before the blend; or empty
    signals: bytes = b""  # float32 (slots, len(blend)): what the blend weighs, centred within the request
    blend: list[float] = []  # the weights that were used


class Activity(Event, kw_only=True):
    """All that is known so far of one list. It is absolute, so repeats and reordering do no harm."""

    format: int
    request_id: str
    time: float  # the list's
    item_ids: list[str]
    seen: list[bool]
    weights: list[float]  # 0 for no interaction, negative for a dislike
    expected: list[float]
    user_id: str | None = None


class Feedback(Event, kw_only=True):
    """A served list with its final labels, one for each slot."""

    format: int
    served: Served
    seen: list[bool]
    weights: list[float]

    @property
    def clicked(self) -> list[bool]:
        return [weight > 0 for weight in self.weights]


class DeadLetter(Event, kw_only=True):
    """A record that could not be used: where it was, why, and what it held."""

    topic: str
    partition: int
    offset: int
    stage: str
    cause: str
    time: float
    key: bytes | None = None
    headers: list[tuple[str, bytes | None]] = []
    value: bytes | None = None  # None for a tombstone
    truncated: bool = False  # `value` is only the start of a record too large to carry


FORMAT = 1
"""The version of `Served`, `Activity` and `Feedback`."""

LogEvent = Item | User | Candidates | Reranked | Interaction

INTERNAL: frozenset[type[Event]] = frozenset({Served, Activity, Feedback})
"""The events that only Slatewise writes. They are read strictly, and their times are plain seconds."""
