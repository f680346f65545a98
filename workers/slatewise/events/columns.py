"""Columns as features. What a cell's text means is decided for its whole column, so types never mix."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from slatewise.events.cells import FLAGS, NO_NUMBER, NULLS, to_id
from slatewise.events.rows import Rows

Convert = Callable[[Any], Any]


@dataclass(frozen=True, eq=False)
class _Spelling:
    pattern: re.Pattern[str]  # every cell of the column matches it...
    mark: str  # ...and at least one holds this
    convert: Callable[[str], Any]
    missing: frozenset[str] = NO_NUMBER


def _array(cell: str) -> list[Any]:
    """A JSON array, or a list as Python prints it."""
    try:
        return msgspec.json.decode(cell, type=list)
    except (msgspec.DecodeError, RecursionError):
        return [part for entry in cell[1:-1].split(",") if (part := entry.strip(" '\""))]


def _separated_by(mark: str) -> _Spelling:
    # Prose puts a space after its commas, and a range such as "[1,5)" has brackets.
    part = r"[^\s,;()\[\]][^,;()\[\]]*"
    pattern = rf"[^{mark}]*|{part}({mark}{part})+" if mark != "|" else ".*"
    return _Spelling(
        re.compile(pattern, re.DOTALL),
        mark,
        lambda cell: [entry for part in cell.split(mark) if (entry := part.strip())],
        NULLS,
    )


_WHOLE = r"[-+]?(0|[1-9][0-9]{0,30})"  # a leading zero marks a code
_INTEGER = _Spelling(re.compile(_WHOLE), "", int)
_FLOAT = _Spelling(
    re.compile(rf"({_WHOLE}(\.[0-9]*)?|[-+]?\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?inf(inity)?", re.I | re.A),
    "",
    float,
)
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
_ARRAY = _Spelling(re.compile(r"\[[^()]*\]|\[\s*['\"].*\]", re.DOTALL), "", _array)
_LISTS = [_ARRAY, *map(_separated_by, "|,;")]
_ID_NAME = re.compile(r"(^|_)id$")
_LIST_NAME = re.compile(r"tag|genre|categor|label|topic|keyword|_ids$|_list$")


def feature_converters(rows: Rows, columns: Sequence[int]) -> list[Convert]:
    """Read the columns once, and give for each the function from a cell to a feature's value or None."""
    names = [rows.names[column] for column in columns]
    fitting = [_spellings(rows, name) for name in names]
    marked: list[set[_Spelling]] = [set() for _ in names]
    if columns:
        for _, cells in rows.read(columns, quiet=True):
            for index, cell in enumerate(cells):
                if fitting[index] and isinstance(cell, str):
                    fitting[index] = _narrow(fitting[index], marked[index], cell)
    chosen = [
        next((spelling for spelling in spellings if spelling in seen), None)
        for spellings, seen in zip(fitting, marked, strict=True)
    ]
    return [_converter(name, spelling) for name, spelling in zip(names, chosen, strict=True)]


def _spellings(rows: Rows, name: str) -> list[_Spelling]:
    """What the column may be, likeliest first."""
    if _ID_NAME.search(name):
        return []
    if rows.separator is None:
        return _LISTS
    if _LIST_NAME.search(name):
        return [_INTEGER, _FLOAT, _BOOLEAN, *_LISTS]
    # Spreadsheets separate cells by semicolons in the countries that write a decimal comma.
    with_commas = [_DECIMAL_COMMA, _THOUSANDS] if rows.separator == ";" else [_THOUSANDS]
    return [_INTEGER, _FLOAT, _BOOLEAN, *with_commas, *_LISTS]


def _narrow(spellings: list[_Spelling], marked: set[_Spelling], cell: str) -> list[_Spelling]:
    kept = []
    for spelling in spellings:
        if cell not in spelling.missing:
            if not spelling.pattern.fullmatch(cell):
                continue
            if spelling.mark in cell:
                marked.add(spelling)
        kept.append(spelling)
    return kept


def _converter(name: str, spelling: _Spelling | None) -> Convert:
    if _ID_NAME.search(name):
        return lambda cell: cell if isinstance(cell, list) else to_id(cell, name)
    if spelling is None:
        return lambda cell: None if isinstance(cell, str) and cell in NULLS else cell
    return lambda cell: None if cell is None or cell in spelling.missing else spelling.convert(cell)
