"""The records of the two topics that the workers keep for themselves."""

from collections.abc import Iterable

import msgspec

from slatewise.events.types import Interaction, Item, Served, User
from slatewise.streams.stage import Headers, Record


class Arrival(msgspec.Struct, tag=1, array_like=True, gc=False):
    """On `joining`: a list or an interaction, with the wall time from which it waits."""

    at: float
    served: Served | None = None
    interaction: Interaction | None = None


class Progress(msgspec.Struct, tag=2, array_like=True, gc=False):
    """On each partition of `joining`: how far one router has come. It follows the records that it covers."""

    sources: int
    """How many partitions `served` and `interactions` have together."""
    complete: dict[str, float]
    """For each that this router holds, a wall time: all that was sent to it before then has been routed."""
    clocks: list[tuple[float, float]]
    """Wall times, each with the event time that a partition of `interactions` had reached by then."""


encode_joining = msgspec.msgpack.Encoder().encode
decode_joining = msgspec.msgpack.Decoder(Arrival | Progress).decode

# `activity` also carries whatever else must reach the one owner of a key, marked by a header.
CATALOG: Headers = (("kind", b"catalog"),)
ERASURE: Headers = (("kind", b"erase"),)


def of_kind(records: Iterable[Record], kind: Headers = ()) -> list[Record]:
    """The records of `activity` that have this mark. Those with none are activities."""
    return [record for record in records if record.headers == kind]


def owner_key(entity: str, id_: str) -> bytes:
    return f"{entity}:{id_}".encode()


def catalog_key(event: Item | User) -> bytes:
    return owner_key("item", event.item_id) if isinstance(event, Item) else owner_key("user", event.user_id)


def erased_user(value: bytes, time: float) -> str:
    return value.decode()
