"""A table with a row per item or per user, as catalog events."""

import re
from collections.abc import Iterator
from pathlib import Path

from slatewise.errors import BadEvent
from slatewise.events.cells import to_id
from slatewise.events.checks import checked
from slatewise.events.columns import feature_converters
from slatewise.events.reading import Reading
from slatewise.events.rows import open_table
from slatewise.events.timeline import UNDATED
from slatewise.events.types import Item, User

_ROW_NUMBERS = re.compile(r"|unnamed:_\d+|__index_level_\d+__")  # what pandas calls its index


def read_catalog(path: Path, kind: type[Item | User], key: str, reading: Reading) -> Iterator[Item | User]:
    """Every column but `key`, the id, is a feature."""
    noun = kind.__name__.lower()
    rows = open_table(path, key, reading)
    key = next((name for name in (key, f"{noun}_id", "id") if rows.find(name) is not None), key)
    id_column = rows.require(key, f"--{noun}-column")
    names = [
        name for name in rows.names if name != rows.names[id_column] and not _ROW_NUMBERS.fullmatch(name)
    ]
    columns = [column for name in names if (column := rows.find(name)) is not None]
    converters = feature_converters(rows, columns)
    for number, (id_cell, *cells) in rows.read([id_column, *columns]):
        try:
            owner = to_id(id_cell, key) or ""
            features = {
                name: convert(cell) for name, convert, cell in zip(names, converters, cells, strict=True)
            }
            if kind is Item:
                yield checked(Item(item_id=owner, time=UNDATED, features=features))
            else:
                yield checked(User(user_id=owner, time=UNDATED, features=features))
        except BadEvent as error:
            reading.reject(rows.place(number), error)
