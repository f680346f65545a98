"""What the readers of files share: opening with a progress bar, and the fate of a broken line."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.markup import escape
from rich.progress import Progress

from slatewise.errors import BadEvent, SlatewiseError

NOT_UTF8 = "not valid UTF-8: save the file in that encoding"


class Reading:
    def __init__(self, progress: Progress, *, skip_bad: bool) -> None:
        self.progress = progress
        self.skipped = 0
        self._skip_bad = skip_bad

    @contextmanager
    def text(self, path: Path, encoding: str, newline: str | None = None) -> Iterator[io.TextIOWrapper]:
        """Bytes that do not decode come as surrogates, so that the reader can name their line."""
        try:
            with path.open("rb") as file, self.bar(path, path.stat().st_size) as task:
                source: Any = self.progress.wrap_file(file, task_id=task)
                if path.suffix.lower() == ".gz":
                    source = gzip.GzipFile(fileobj=source)
                yield io.TextIOWrapper(source, encoding, "surrogateescape", newline)
        except (OSError, EOFError, zlib.error) as error:
            raise SlatewiseError(f"{path}: {getattr(error, 'strerror', None) or error}") from None

    @contextmanager
    def bar(self, path: Path, total: int) -> Iterator[Any]:
        task = self.progress.add_task(f"Reading {escape(path.name)}", total=total)
        try:
            yield task
        finally:
            self.progress.remove_task(task)

    def reject(self, place: str, cause: object) -> None:
        if not self._skip_bad:
            raise BadEvent(f"{place}: {cause} (--skip-bad skips what is broken)") from None
        self.skipped += 1
