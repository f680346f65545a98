"""A flat table with a row per impression, as requests, lists and interactions."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from slatewise.errors import BadEvent, SlatewiseError
from slatewise.events.cells import to_flag, to_id, to_number, to_time
from slatewise.events.checks import check_id, checked, usable_features
from slatewise.events.columns import feature_converters
from slatewise.events.reading import Reading
from slatewise.events.rows import Rows, open_table
from slatewise.events.sorter import Sorter
from slatewise.events.times import format_time
from slatewise.events.types import EXPOSURE, MAX_LIST_SIZE, Candidates, Interaction, LogEvent, Reranked
from slatewise.settings import Table

_USUAL_NAMES = {"user": "user_id", "request": "request_id", "position": "position"}
_OPTIONAL = ("user", "request", "position", "seen", "score", "propensity")


class _Impression(Struct, array_like=True, gc=False):
    time: float
    item: str
    user: str | None
    clicked_at: float | None
    seen: bool | None
    position: float | None
    score: float | None
    propensity: float | None
    context: dict[str, Any]


def read_impressions(paths: Sequence[Path], table: Table, reading: Reading) -> Iterator[LogEvent]:
    """A list's rows may be anywhere in the files. Events come in no useful order."""
    decode = msgspec.msgpack.Decoder(_Impression).decode
    with closing(Sorter()) as by_list:
        for path in paths:
            for key, row in _impressions(open_table(path, table.item, reading), table, reading):
                by_list.add((*key, row.time, row.item, msgspec.msgpack.encode(row)))
        for (name, period), entries in groupby(by_list, itemgetter(0, 1)):
            rows = _merged(decode(entry[-1]) for entry in entries)
            for request_id, part in _lists(name, period, rows):
                try:
                    yield from _events(request_id, part)
                except BadEvent as error:
                    reading.reject(f"{', '.join(map(str, paths))}, request {request_id!r}", error)


def _columns(rows: Rows, table: Table) -> dict[str, int]:
    """The column of each role that the table fills."""
    found = {
        role: rows.require(getattr(table, role), f"--{role}-column") for role in ("item", "time", "click")
    }
    for role in _OPTIONAL:
        if name := getattr(table, role):
            found[role] = rows.require(name, f"--{role}-column")
        elif role in _USUAL_NAMES and (column := rows.find(_USUAL_NAMES[role])) is not None:
            found[role] = column
    if "request" not in found:
        found["user"] = rows.require(table.user or "user_id", "--user-column, or else --request-column")
    return found


def _impressions(
    rows: Rows, table: Table, reading: Reading
) -> Iterator[tuple[tuple[str, float], _Impression]]:
    """Each row, with its list: a request's id and -1, or a user's id and the start of the period."""
    columns = _columns(rows, table)
    names = {role: rows.names[column] for role, column in columns.items()}
    context_columns = [rows.require(name, "--context-column") for name in table.context]
    if columns["click"] in context_columns:
        raise SlatewiseError(f"{rows.path}: {table.click!r} is the outcome, so it cannot be a context column")
    context = list(zip(table.context, feature_converters(rows, context_columns), strict=True))
    owner = "request" if "request" in columns else "user"
    day_numbers = None
    for number, cells in rows.read([*columns.values(), *context_columns]):
        try:
            by_role = dict(zip(columns, cells, strict=False))
            row = _impression(by_role, names)
            if context:
                pairs = zip(context, cells[len(columns) :], strict=True)
                row.context = usable_features("context", {name: read(cell) for (name, read), cell in pairs})
            name = check_id(names[owner], to_id(by_role[owner], names[owner]) or "")
        except BadEvent as error:
            reading.reject(rows.place(number), error)
        else:
            day_numbers = day_numbers is not False and 40_000 < row.time < 55_000  # 2009 to 2050, in days
            yield (name, -1 if owner == "request" else row.time // table.period * table.period), row
    if day_numbers:
        raise SlatewiseError(
            f"{rows.path}: {names['time']} holds a spreadsheet's day numbers: save it as 2026-03-02 09:00:00"
        )


def _impression(cells: dict[str, Any], names: dict[str, str]) -> _Impression:
    def optional(role: str, read: Any) -> Any:
        return read(cells[role], names[role]) if role in cells else None

    time = to_time(cells["time"], names["time"])
    return _Impression(
        time=time,
        item=check_id(names["item"], to_id(cells["item"], names["item"]) or ""),
        user=optional("user", to_id),
        clicked_at=time if to_flag(cells["click"], names["click"]) else None,
        seen=optional("seen", to_flag),
        position=optional("position", to_number),
        score=optional("score", to_number),
        propensity=optional("propensity", to_number),
        context={},
    )


def _merged(rows: Iterable[_Impression]) -> list[_Impression]:
    """Each item's first row, clicked or seen if any of its rows was."""
    firsts: dict[str, _Impression] = {}
    for row in rows:
        first = firsts.setdefault(row.item, row)
        first.seen = first.seen or row.seen
        if first.clicked_at is None:
            first.clicked_at = row.clicked_at
    return list(firsts.values())


def _lists(name: str, period: float, rows: list[_Impression]) -> Iterator[tuple[str, list[_Impression]]]:
    """A user's period that is too long for one list makes several."""
    if period < 0:
        yield name, rows
        return
    for part, start in enumerate(range(0, len(rows), MAX_LIST_SIZE)):
        suffix = f"#{part + 1}" if part else ""
        yield f"{name}@{format_time(period)}{suffix}", rows[start : start + MAX_LIST_SIZE]


def _in_slot_order(request_id: str, rows: list[_Impression]) -> list[_Impression]:
    """By position, or else by score, or else shuffled: exports often put clicked rows first, or last."""

    def key(row: _Impression) -> tuple[float, float, bytes]:
        return (
            math.inf if row.position is None else row.position,
            math.inf if row.score is None else -row.score,
            hashlib.blake2s(f"{request_id}\0{row.item}".encode()).digest(),
        )

    return sorted(rows, key=key)


def _events(request_id: str, rows: list[_Impression]) -> list[LogEvent]:
    user = next((row.user for row in rows if row.user), None)
    about: dict[str, Any] = {"request_id": request_id, "user_id": user, "time": rows[0].time}
    context = rows[0].context
    rows = _in_slot_order(request_id, rows)
    shown = rows[:MAX_LIST_SIZE]
    events: list[LogEvent] = [
        Candidates(
            **about,
            item_ids=[row.item for row in rows],
            scores=_all_or_none([row.score for row in rows]),
            list_size=len(shown),
            context=context,
        ),
        Reranked(
            **about,
            item_ids=[row.item for row in shown],
            propensities=_all_or_none([row.propensity for row in shown]),
        ),
    ]
    if rows[0].seen is not None:
        events.append(Interaction(**about, type=EXPOSURE, item_ids=[row.item for row in shown if row.seen]))
    events += [
        Interaction(
            request_id=request_id, user_id=user, time=row.clicked_at, type="click", item_ids=[row.item]
        )
        for row in shown
        if row.clicked_at is not None
    ]
    return [checked(event) for event in events]


def _all_or_none(numbers: list[Any]) -> list[float]:
    return [] if None in numbers else numbers
