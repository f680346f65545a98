"""A table's cells as ids, times, flags and numbers. A cell is text in CSV, and typed in Parquet."""

import math
import re
import reprlib
from typing import Any

from slatewise.errors import BadEvent
from slatewise.events.times import parse_time

NULLS = frozenset({"", "NULL", "null", "\\N", "#N/A", "NaN", "nan", "<NA>"})
NO_NUMBER = NULLS | {"NA", "N/A", "n/a", "None", "-", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"}
"""In a column of text some of these could be meant: NA is Namibia."""

FLAGS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n"), False),
}
_WHOLE = re.compile(r"-?[0-9]+\.0+")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+[eE]\+[0-9]+")
_ORNAMENTS = str.maketrans("\N{MINUS SIGN}", "-", "$€£¥\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}")
_COMPACT_DATE = re.compile(r"((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])")


def to_id(cell: Any, column: str) -> str | None:
    """Every digit and leading zero is kept. `7.0` is 7: pandas writes that in a column with gaps."""
    if isinstance(cell, str):
        if "." in cell and _WHOLE.fullmatch(cell):
            return cell.partition(".")[0]
        if "+" not in cell or not _ROUNDED.fullmatch(cell):
            return None if cell in NULLS else cell
    elif not isinstance(cell, float):
        return None if cell is None else str(cell)
    elif math.isnan(cell):
        return None
    elif abs(cell) < 2**53:
        return str(cell).removesuffix(".0")
    raise BadEvent(f"{column}: the id {cell} has lost digits by rounding; save the column as text")


def to_time(cell: Any, column: str) -> float:
    if not isinstance(cell, str | int | float) or cell == "":
        raise BadEvent(f"{column}: the time is missing")
    if date := _COMPACT_DATE.fullmatch(str(cell)):
        cell = "-".join(date.groups())
    try:
        return parse_time(cell)
    except BadEvent as error:
        raise BadEvent(column + str(error).removeprefix("time")) from None


def to_flag(cell: Any, column: str) -> bool:
    """A word such as `yes`, or a count. An empty cell is no."""
    if isinstance(cell, str) and (flag := FLAGS.get(cell.lower())) is not None:
        return flag
    return (to_number(cell, column, "1, 0, true or false") or 0) > 0


def bare_number(cell: str) -> str:
    """Without a currency sign, or the typography that a spreadsheet adds."""
    return cell.replace("$", "") if cell.isascii() else cell.translate(_ORNAMENTS).strip()


def to_number(cell: Any, column: str, expected: str = "a number") -> float | None:
    if cell is None or (isinstance(cell, str) and cell in NO_NUMBER):
        return None
    try:
        number = float(bare_number(cell).replace(",", ".") if isinstance(cell, str) else cell)
    except (TypeError, ValueError):
        raise BadEvent(f"{column}: {reprlib.repr(cell)} is not {expected}") from None
    if math.isinf(number):
        raise BadEvent(f"{column}: {reprlib.repr(cell)} is not finite")
    return None if math.isnan(number) else number
