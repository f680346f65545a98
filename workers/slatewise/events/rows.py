"""The rows of a CSV or Parquet table, as a stream."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from slatewise.errors import SlatewiseError
from slatewise.events.reading import NOT_UTF8, Reading

Row = tuple[int, Sequence[Any]]
"""A row's number, and the cells that were asked for."""

_TABLE_NAME = re.compile(r"\.((?P<csv>csv|tsv)(\.gz)?|parquet|pq)$", re.IGNORECASE)
_SEPARATORS = ",;\t|"
_LINES_ABOVE_HEADER = 20
_BATCH_ROWS = 16_384


def is_table(path: Path) -> bool:
    return bool(_TABLE_NAME.search(path.name))


def open_table(path: Path, key: str, reading: Reading) -> "Rows":
    """`key` is a column that the table should have. It tells a CSV file's header from a title above it."""
    name = _TABLE_NAME.search(path.name)
    if not name:
        raise SlatewiseError(f"{path}: a table's name must end in .csv, .tsv, .csv.gz or .parquet")
    return _Csv(path, key, reading) if name["csv"] else _Parquet(path, reading)


def plain_name(header: str) -> str:
    """
    >>> plain_name(" Item ID")
    'item_id'
    """
    return re.sub(r"[\s-]+", "_", header.strip().lower())


class Rows(ABC):
    path: Path
    names: list[str]
    separator: str | None = None  # None: the cells are typed, not text

    @abstractmethod
    def read(self, columns: Sequence[int], *, quiet: bool = False) -> Iterator[Row]:
        """`quiet` passes over broken rows, for a first look that a full reading will follow."""

    def place(self, number: int) -> str:
        return f"{self.path}, {'line' if self.separator else 'row'} {number}"

    def find(self, name: str) -> int | None:
        name = plain_name(name)
        if self.names.count(name) > 1:
            raise SlatewiseError(f"{self.path}: two columns are named {name!r}")
        return self.names.index(name) if name in self.names else None

    def require(self, name: str, option: str) -> int:
        column = self.find(name)
        if column is None:
            raise SlatewiseError(
                f"{self.path}: no column {name!r}. Name the right one with {option}. "
                f"The columns are: {', '.join(self.names) or 'none'}"
            )
        return column


class _Csv(Rows):
    separator: str

    def __init__(self, path: Path, key: str, reading: Reading) -> None:
        self.path = path
        self._reading = reading
        with reading.text(path, "utf-8-sig") as text:
            top = [text.readline(csv.field_size_limit()) for _ in range(_LINES_ABOVE_HEADER)]
        guesses = [
            (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            for number, line in enumerate(top, 1)
            for separator in _SEPARATORS
        ]

        def likelihood(guess: tuple[int, str, list[str]]) -> tuple[bool, bool, int, int]:
            names = [plain_name(cell) for cell in guess[2] if cell.strip()]
            return plain_name(key) in names, len(names) > 1, -guess[0], len(names)

        self._header_line, self.separator, self._header = max(guesses, key=likelihood)
        if "\0" in top[0] or not _is_utf8("".join(self._header)):
            raise SlatewiseError(f"{path}: {NOT_UTF8}")
        self.names = [plain_name(cell) for cell in self._header]
        while self.names and not self.names[-1]:
            self.names.pop()

    def read(self, columns: Sequence[int], *, quiet: bool = False) -> Iterator[Row]:
        with self._reading.text(self.path, "utf-8-sig", newline="") as text:
            lines = islice(text, self._header_line, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
            while True:
                number = self._header_line + reader.line_num + 1
                try:
                    cells = next(reader, None)
                    if cells is None:
                        return
                    if self._holds_data(cells):
                        yield number, [cells[column].strip() for column in columns]
                except csv.Error as error:
                    if not quiet:
                        self._reading.reject(self.place(number), error)

    def _holds_data(self, cells: list[str]) -> bool:
        joined = "".join(cells)
        if not joined.strip() or cells == self._header:  # joined files repeat the header
            return False
        if not _is_utf8(joined):
            raise csv.Error(NOT_UTF8)
        width = len(self.names)
        if len(cells) < width or any(cells[width:]):
            raise csv.Error(f"{len(cells)} cells, but the header has {width}")
        return True


def _is_utf8(text: str) -> bool:
    return text.isascii() or not re.search("[\udc80-\udcff]", text)


class _Parquet(Rows):
    def __init__(self, path: Path, reading: Reading) -> None:
        self.path = path
        self._reading = reading
        with self._open() as file:
            self._header = file.schema_arrow.names
        self.names = [plain_name(name) for name in self._header]

    def read(self, columns: Sequence[int], *, quiet: bool = False) -> Iterator[Row]:
        wanted = [self._header[column] for column in columns]
        done = 0
        with self._open() as file, self._reading.bar(self.path, file.metadata.num_rows) as task:
            for batch in file.iter_batches(_BATCH_ROWS, columns=list(dict.fromkeys(wanted))):
                cells = [_python_values(batch[name]) for name in wanted]
                yield from enumerate(zip(*cells, strict=True), done + 1)
                done += len(batch)
                self._reading.progress.update(task, completed=done)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        import pyarrow.parquet  # slow to import, and most logs are not Parquet

        try:
            with self.path.open("rb") as file:
                yield pyarrow.parquet.ParquetFile(file, pre_buffer=False)
        except (OSError, pyarrow.ArrowException, ValueError, OverflowError) as error:
            raise SlatewiseError(f"{self.path}: {getattr(error, 'strerror', None) or error}") from None


def _python_values(column: Any) -> list[Any]:
    """Timestamps become epoch seconds, dates text and decimals floats, or integers if they have no point."""
    import pyarrow as pa

    if pa.types.is_timestamp(column.type):
        ticks = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[column.type.unit]
        return [None if tick is None else tick / ticks for tick in column.cast(pa.int64()).to_pylist()]
    if pa.types.is_decimal(column.type):
        number = float if column.type.scale > 0 else int
        return [None if value is None else number(value) for value in column.to_pylist()]
    if pa.types.is_date(column.type) or pa.types.is_binary(column.type):
        column = column.cast(pa.string())
    return column.to_pylist()
