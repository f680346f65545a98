import pytest
from hypothesis import given
from hypothesis import strategies as st

from slatewise.errors import BadEvent
from slatewise.events.times import LATEST, format_time, parse_time

NINE = 1_772_442_000


@pytest.mark.parametrize(
    "spelling",
    [
        NINE,
        NINE * 1000,
        float(NINE),
        str(NINE),
        f"{NINE}000",
        "2026-03-02T09:00:00Z",
        "2026-03-02t09:00:00z",
        "2026-03-02T10:30:00+01:30",
        "2026-03-02T09:00:00.000000000Z",
        "2026-03-02 09:00:00",
        "2026-03-02 09:00:00 UTC",
        "2026/03/02 09:00",
    ],
)
def test_every_spelling_gives_the_same_instant(spelling):
    assert parse_time(spelling) == NINE


@pytest.mark.parametrize(
    "value",
    ["03/04/2026", "", "soon", "0001-01-01T00:00:00+10:00", "9999-12-31", -1, 1e18, 10**400, float("nan")],
    ids=lambda value: str(value)[:20],
)
def test_ambiguous_or_absurd_time_is_refused_naming_the_field(value):
    with pytest.raises(BadEvent, match=r"^time: "):
        parse_time(value)


@given(st.integers(0, LATEST * 10**6 - 1))
def test_written_time_reads_back_to_the_microsecond(microseconds):
    assert parse_time(format_time(microseconds / 10**6)) == microseconds / 10**6


def test_time_is_written_in_utc_with_only_the_decimals_it_needs():
    assert format_time(NINE) == "2026-03-02T09:00:00Z"
    assert format_time(NINE + 0.25) == "2026-03-02T09:00:00.250Z"
