"""Times in each spelling that events may use. Inside, a time is epoch seconds, to the microsecond."""

import re
import reprlib
from datetime import UTC, datetime, timedelta

from slatewise.errors import BadEvent

LATEST = 7_258_118_400  # 2200-01-01; pandas, and so Feast, ends in 2262
_MILLISECONDS_FROM = 1e11  # as seconds this is the year 5138, and as milliseconds 1973
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DIGITS = re.compile(r"[0-9]+(\.[0-9]*)?")


def parse_time(value: str | int | float) -> float:
    """Read RFC 3339, or epoch seconds or milliseconds as a number or as digits. No offset means UTC.

    >>> parse_time("2026-03-02T10:00:00+01:00") == parse_time("1772442000000") == 1772442000
    True
    """
    if isinstance(value, str):
        text = value.strip()
        seconds = _from_number(float(text)) if _DIGITS.fullmatch(text) else _from_date(text)
    else:
        seconds = _from_number(value)
    if not 0 <= seconds < LATEST:
        raise BadEvent(
            f"time: {reprlib.repr(value)} is not between 1970 and 2200 (a number is seconds or milliseconds)"
        )
    return float(seconds)


def format_time(seconds: float) -> str:
    """RFC 3339 in UTC, with 0, 3 or 6 decimals.

    >>> format_time(1772442000.25)
    '2026-03-02T09:00:00.250Z'
    """
    moment = _EPOCH + timedelta(seconds=seconds)
    text = moment.isoformat()[:-6]
    return (text.removesuffix("000") if moment.microsecond else text) + "Z"


def _from_number(number: float) -> float:
    return round(number / 1000 if _MILLISECONDS_FROM <= number < LATEST * 1000 else number, 6)


def _from_date(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper().replace("/", "-").replace(" UTC", "Z"))
    except ValueError:
        raise BadEvent(
            f"time: {reprlib.repr(text)} is not RFC 3339 (2026-03-02T09:00:00Z) "
            "or epoch seconds or milliseconds"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
