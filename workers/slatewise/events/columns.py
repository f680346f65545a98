"""Columns as features. What a cell's text means is decided for its whole column, so types never mix."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgspec

from slatewise.events.cells import FLAGS, NO_NUMBER, NULLS, bare_number, to_id
from slatewise.events.rows import Rows

logger = logging.getLogger(__name__)

Convert = Callable[[Any], Any]
_BATCH_ROWS = 4096


@dataclass(frozen=True, eq=False)
class _Spelling:
    pattern: re.Pattern[str]  # every cell of the column matches it...
    mark: str  # ...and at least one holds this
    convert: Convert
    missing: frozenset[str] = NO_NUMBER
    tidy: Callable[[str], str] = bare_number

    def matches(self, cell: str) -> bool:
        return bool(self.pattern.fullmatch(self.tidy(cell)))

    def read(self, cell: str | None) -> Any:
        return None if cell is None or cell in self.missing else self.convert(self.tidy(cell))


def _array(cell: str) -> list[Any]:
    """A JSON array, or a list as Python prints it."""
    try:
        return msgspec.json.decode(cell, type=list)
    except (msgspec.DecodeError, RecursionError):
        return [part for entry in cell[1:-1].split(",") if (part := entry.strip(" '\""))]


def _separated_by(mark: str) -> _Spelling:
    # Prose puts a space after its commas, and a range such as "[1,5)" has brackets.
    part = r"[^\s,;()\[\]][^,;()\[\]]*"
    return _Spelling(
        re.compile(".*" if mark == "|" else rf"[^{mark}]*|{part}({mark}{part})+", re.DOTALL),
        mark,
        lambda cell: [entry for part in cell.split(mark) if (entry := part.strip())],
        missing=NULLS,
        tidy=str,
    )


_WHOLE = r"[-+]?(0|[1-9][0-9]{0,30})"  # a leading zero marks a code
_REAL = rf"({_WHOLE}(\.[0-9]*)?|[-+]?\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?inf(inity)?"
_INTEGER = _Spelling(re.compile(_WHOLE), "", int)
_FLOAT = _Spelling(re.compile(_REAL, re.I | re.A), "", float)
_BOOLEAN = _Spelling(re.compile("true|false", re.I | re.A), "", lambda cell: FLAGS[cell.lower()])
_DECIMAL_COMMA = _Spelling(
    re.compile(r"[-+]?(0|[1-9][0-9]*|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?"),
    ",",
    lambda cell: float(cell.replace(".", "").replace(",", ".")),
)
_THOUSANDS = _Spelling(
    re.compile(r"[-+]?(0|[1-9][0-9]{0,2}(,[0-9]{3})*)(\.[0-9]+)?"),
    ",",
    lambda cell: float(cell.replace(",", "")),
)
_ARRAY = _Spelling(re.compile(r"\[[^()]*\]|\[\s*['\"].*\]", re.DOTALL), "", _array, tidy=str)
_LISTS = [_ARRAY, *map(_separated_by, "|,;")]
_ID_NAME = re.compile(r"(^|_)id$")
_LIST_NAME = re.compile(r"(^|_)(tags?|genres?|category|categories|labels?|topics?|keywords?|ids|list)$")


class _Column:
    """The spellings that fit all of a column's cells so far, likeliest first."""

    def __init__(self, name: str, *, is_text: bool) -> None:
        self.name = name
        self.fitting = [_INTEGER, _FLOAT, _BOOLEAN] if is_text else []
        if is_text and not _LIST_NAME.search(name):
            self.fitting += [_DECIMAL_COMMA, _THOUSANDS]
        self.fitting = [] if _ID_NAME.search(name) else self.fitting + _LISTS
        self._marked: set[_Spelling] = set()
        self._stray: str | None = None

    def see(self, cells: Sequence[Any]) -> None:
        texts = {cell for cell in cells if isinstance(cell, str)}
        was_numeric = _FLOAT in self.fitting
        self.fitting = [one for one in self.fitting if all(map(one.matches, texts - one.missing))]
        self._marked.update(
            one for one in self.fitting if any(one.mark in cell for cell in texts - one.missing)
        )
        if was_numeric and _FLOAT not in self.fitting:
            strays = [cell for cell in texts - NO_NUMBER if not _FLOAT.matches(cell)]
            if 2 * len(strays) < len(texts - NO_NUMBER):
                self._stray = min(strays)

    def may_be(self, spelling: _Spelling) -> bool:
        return spelling in self.fitting and spelling in self._marked

    def converter(self, rows: Rows, *, decimal_comma: bool) -> Convert:
        if _ID_NAME.search(self.name):
            return lambda cell: cell if isinstance(cell, list) else to_id(cell, self.name)
        if decimal_comma and _DECIMAL_COMMA in self.fitting and _INTEGER not in self.fitting:
            return _DECIMAL_COMMA.read
        for spelling in self.fitting:
            if spelling is not _DECIMAL_COMMA and self.may_be(spelling):
                return spelling.read
        if self._stray:
            logger.warning(
                "%s: %s is read as text, as %.40r is not a number", rows.path, self.name, self._stray
            )
        return lambda cell: None if isinstance(cell, str) and cell in NULLS else cell


def feature_converters(rows: Rows, indices: Sequence[int]) -> list[Convert]:
    """Read the columns once, and give for each the function from a cell to a feature's value or None."""
    if not indices:
        return []
    columns = [_Column(rows.names[index], is_text=rows.separator is not None) for index in indices]
    unread = rows.read(indices, quiet=True)
    while batch := [cells for _, cells in islice(unread, _BATCH_ROWS)]:
        for column, cells in zip(columns, zip(*batch, strict=True), strict=True):
            column.see(cells)
    # Spreadsheets separate cells by semicolons in the countries that write a decimal comma.
    decimal_comma = (
        rows.separator == ";"
        and any(column.may_be(_DECIMAL_COMMA) for column in columns)
        and not any(map(_has_decimal_point, columns))
    )
    return [column.converter(rows, decimal_comma=decimal_comma) for column in columns]


def _has_decimal_point(column: _Column) -> bool:
    return column.may_be(_FLOAT) and {_INTEGER, _DECIMAL_COMMA}.isdisjoint(column.fitting)
