import csv
import gzip
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slatewise.errors import SlatewiseError
from slatewise.events.log import Log
from slatewise.events.types import Candidates, Interaction, Item, Reranked, User
from slatewise.settings import Table

T = 1_772_442_000.0
BIG = 2**53 + 1
CLEAN = f"""\
request_id,user_id,item_id,time,position,score,p,viewed,hour,watch_time,click
r1,u1,{BIG},2026-03-02 09:00:05,2,0.75,0.25,1,9,30,1
r1,u1,007,2026-03-02 09:00:00,1,0.5,0.5,1,9,0,0
r1,u1,é,2026-03-02 09:00:00,10,0.25,1,0,9,0,0
"""
MAPPED = {"score": "score", "propensity": "p", "seen": "viewed", "context": ["hour"]}
ABOUT = {"request_id": "r1", "user_id": "u1"}
ITEM_IDS = ["007", str(BIG), "é"]
EVENTS = [
    Candidates(
        **ABOUT, time=T, item_ids=ITEM_IDS, scores=[0.5, 0.75, 0.25], list_size=3, context={"hour": 9}
    ),
    Reranked(**ABOUT, time=T, item_ids=ITEM_IDS, propensities=[0.5, 0.25, 1]),
    Interaction(**ABOUT, time=T, type="exposure", item_ids=ITEM_IDS[:2]),
    Interaction(**ABOUT, time=T + 5, type="click", item_ids=[str(BIG)]),
]


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        if isinstance(content, dict):
            name = name.replace(".csv", ".parquet")
            pq.write_table(pa.table(content), tmp_path / name)
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def read(*paths, skip_bad=False, **columns):
    with Log(paths, Table(**columns), skip_bad=skip_bad) as log:
        return list(log)


HEADER, *LINES = CLEAN.splitlines(keepends=True)
SAVED = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "title case": HEADER.title().replace("_", " ") + "".join(LINES),
    "title and empty rows": "Export, March\n\n" + CLEAN + ",,,\n\n",
    "joined files": HEADER + LINES[2] + HEADER + LINES[1] + LINES[0],
    "words for flags": CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_table_however_saved_gives_a_list_with_only_its_mapped_columns(save, saved):
    assert read(save(SAVED[saved]), **MAPPED) == EVENTS


def test_rows_of_one_list_may_be_in_several_files(save):
    packed = save(gzip.compress((HEADER + LINES[0]).encode()), "a.csv.gz")
    assert read(packed, save(HEADER + LINES[1] + LINES[2]), **MAPPED) == EVENTS


def test_parquet_types_are_understood_and_any_column_name_is_only_a_name(save):
    odd = 'a"; drop table x; --'
    moment = pa.array([datetime.fromtimestamp(T, UTC)], pa.timestamp("ns", "Asia/Tokyo"))
    path = save({odd: [BIG], "User_ID": [7.0], "time": moment, "click": [True]})
    assert read(path, item=odd)[-1] == Interaction(
        request_id="7@2026-03-02T00:00:00Z", user_id="7", time=T, type="click", item_ids=[str(BIG)]
    )


def test_with_no_request_column_a_list_is_a_users_distinct_items_of_one_period(save):
    rows = [("u", "a", 50, 1), ("u", "a", 0, 0), ("u", "b", 9, 0), ("u", "a", 70, 1), ("v", "a", 5, 0)]
    rows.append(("u", "b", 3600, 0))
    text = "user_id,item_id,time,click\n" + "".join(f"{u},{i},{T + t},{c}\n" for u, i, t, c in rows)
    events = [event for event in read(save(text), period=3600) if not isinstance(event, Reranked)]
    assert [(type(event), event.user_id, event.time - T, sorted(event.item_ids)) for event in events] == [
        (Candidates, "u", 0, ["a", "b"]),
        (Candidates, "v", 5, ["a"]),
        (Interaction, "u", 50, ["a"]),
        (Candidates, "u", 3600, ["b"]),
    ]


def test_period_too_long_for_one_list_makes_several_and_loses_no_click(save):
    events = read(save("user_id,item_id,time,click\n" + "".join(f"u,{n},{T + n},1\n" for n in range(450))))
    assert [event.list_size for event in events if isinstance(event, Candidates)] == [200, 200, 50]
    assert Counter(map(type, events))[Interaction] == 450


def test_with_no_position_the_order_does_not_give_away_the_click(save):
    """The clicked row is first in the file, first in time and first by id."""
    rows = "".join(f"{user},{item},{T + item},{int(item == 0)}\n" for user in range(600) for item in range(3))
    lists = [
        event for event in read(save("user_id,item_id,time,click\n" + rows)) if isinstance(event, Reranked)
    ]
    slots = Counter(event.item_ids.index("0") for event in lists)
    assert all(160 < slots[slot] < 240 for slot in range(3))


@pytest.mark.parametrize(
    ("columns", "option"),
    [
        ({"item": "sku"}, "--item-column"),
        ({"time": "at"}, "--time-column"),
        ({"click": "liked"}, "--click-column"),
        ({"seen": "shown"}, "--seen-column"),
        ({"context": ["device"]}, "--context-column"),
    ],
)
def test_missing_column_is_named_with_its_option_and_the_columns_there_are(save, columns, option):
    with pytest.raises(
        SlatewiseError, match=f"table.csv: no column .* {option}.*request_id, user_id, item_id"
    ):
        read(save(CLEAN), **columns)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"r2,u,a,03/04/2026,1,1,1,1,9,0,0", "time: '03/04/2026'"),
        (b"r2,u,a,2026-03-02,1,1,1,1,9,0,maybe", "click: 'maybe'"),
        (b"r2,u,a,2026-03-02,1,inf,1,1,9,0,0", "score: 'inf'"),
        (b"r2,u,,2026-03-02,1,1,1,1,9,0,0", "item_id: an id is missing"),
        (b"r2,u,9.0072E+15,2026-03-02,1,1,1,1,9,0,0", "item_id: .* lost digits"),
        (b"r2,u,caf\xe9,2026-03-02,1,1,1,1,9,0,0", "not valid UTF-8"),
        (b"r2,u,a", "3 cells, but the header has 11"),
        (b'r2,u,"a', "unexpected end of data"),
    ],
)
def test_broken_row_stops_the_run_with_its_line_unless_skipped(save, row, cause):
    path = save(CLEAN.encode() + row)
    with pytest.raises(SlatewiseError, match=f"table.csv, line 5: {cause}"):
        read(path, **MAPPED)
    assert read(path, skip_bad=True, **MAPPED) == EVENTS


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (CLEAN.encode("utf-16"), "a.csv", "UTF-8"),
        (CLEAN, "a.parquet", "Parquet"),
        ("user_id,item_id,time,click\nu,a,46083.375,1\n", "a.csv", "spreadsheet's day numbers"),
        ("item_id,time,click\n", "a.csv", "--user-column, or else --request-column"),
        ("user_id,item_id,time,Click,click\n", "a.csv", "two columns are named 'click'"),
    ],
    ids=["utf-16", "not parquet", "serial dates", "no owner", "two of a name"],
)
def test_unusable_table_is_refused_naming_the_cause(save, content, name, cause):
    with pytest.raises(SlatewiseError, match=f"{name}: .*{cause}"):
        read(save(content, name))


def test_outcome_cannot_be_a_context_column(save):
    with pytest.raises(SlatewiseError, match="is the outcome"):
        read(save(CLEAN), context=["Click"])


def test_item_and_user_rows_come_before_all_requests(save):
    tables = {
        "items": save(",item_id,Price\n0,007,1.5\n", "i.csv"),
        "users": save("id,age\nu1,30\n", "u.csv"),
    }
    item, user, *rest = read(save(CLEAN), **tables, **MAPPED)
    assert item == Item(item_id="007", time=item.time, features={"price": 1.5})
    assert user == User(user_id="u1", time=item.time, features={"age": 30})
    assert item.time < T - 3600
    assert rest == EVENTS


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("stock", ["3", "NA", "0"], [3, None, 0]),
        ("price", ["3", "1.5", "inf", "#DIV/0!"], [3.0, 1.5, None, None]),
        ("price", ["1,234.50", "3"], [1234.5, 3.0]),
        ("price", ["$5", "\N{MINUS SIGN}2"], [5, -2]),
        ("author_id", ["5", "6.0", ""], ["5", "6", None]),
        ("zip", ["01234", "98765"], ["01234", "98765"]),
        ("country", ["NA", "DE"], ["NA", "DE"]),
        ("new", ["TRUE", "false"], [True, False]),
        ("tag", ["101,205", "7", ""], [["101", "205"], ["7"], None]),
        ("rooms", ["20,43", "7"], [["20", "43"], ["7"]]),
        ("genres", ["Film Noir|Drama", "War"], [["Film Noir", "Drama"], ["War"]]),
        ("colours", ["['red', 'blue']", '["a"]', "[]"], [["red", "blue"], ["a"], []]),
        ("vector", ["[0.5, 1.5]"], [[0.5, 1.5]]),
        ("fans", ["[100,1k)", "(250,500]", "500+"], ["[100,1k)", "(250,500]", "500+"]),
        ("title", ["Red, White", "a,b"], ["Red, White", "a,b"]),
    ],
)
def test_catalog_column_takes_the_one_type_that_fits_all_its_cells(tmp_path, name, cells, values):
    with (tmp_path / "items.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("item_id", name), *enumerate(cells)])
    assert repr([item.features.get(name) for item in read(items=tmp_path / "items.csv")]) == repr(values)


@pytest.mark.parametrize(
    ("text", "features"),
    [
        ("item_id;price;stock\na;59,9 €;1.200\nb;1.234,5 €;3\n", {"price": 59.9, "stock": 1200}),
        ("item_id;price;rooms\na;59.9;20,43\n", {"price": 59.9, "rooms": ["20", "43"]}),
    ],
)
def test_comma_is_a_decimal_mark_in_a_semicolon_table_that_has_no_decimal_point(save, text, features):
    assert read(items=save(text))[0].features == features


def test_parquet_catalog_keeps_its_types(save):
    columns = {"item_id": [7], "shop_id": [BIG], "price": [Decimal("1.50")], "added": [date(2026, 3, 2)]}
    [item] = read(items=save({**columns, "code": ["12"], "tag": ["20,43"], "vector": [[0.5, 1.0]]}))
    assert item.features == {
        "shop_id": str(BIG),
        "price": 1.5,
        "added": "2026-03-02",
        "code": "12",
        "tag": ["20", "43"],
        "vector": [0.5, 1.0],
    }


def test_kuairand_gives_each_users_day_as_a_list(shared):
    folder = shared / "data/kuairand"
    columns = {"item": "video_id", "time": "time_ms", "click": "is_click"}
    events = read(folder / "impressions.parquet", items=folder / "video_features_basic_pure.csv", **columns)
    rows = pq.read_table(folder / "impressions.parquet", columns=["user_id", *columns.values()]).to_pydict()
    days = [time // 86_400_000 for time in rows["time_ms"]]
    shown = list(zip(rows["user_id"], days, rows["video_id"], strict=True))
    counts = Counter(map(type, events))
    assert counts[Candidates] == len({row[:2] for row in shown})
    assert counts[Interaction] == len(
        {row for row, click in zip(shown, rows["is_click"], strict=True) if click}
    )
    assert events[5].features["tag"] == ["20", "43"]
    assert events[5].features["author_id"] == "8367059"


def test_stray_word_in_a_column_of_numbers_is_pointed_out(save, caplog):
    items = read(items=save("item_id,price\na,1.5\nb,about 2\nc,3\n"))
    assert [item.features["price"] for item in items] == ["1.5", "about 2", "3"]
    assert "price is read as text, as 'about 2' is not a number" in caplog.text
