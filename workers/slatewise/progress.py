"""Progress bars, on stderr and only on a terminal."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import Progress

Step = TypeVar("Step")


def bars() -> Progress:
    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def tracked(steps: Iterable[Step], description: str, total: int | None = None) -> Iterator[Step]:
    with bars() as progress:
        yield from progress.track(steps, total=total, description=description)
