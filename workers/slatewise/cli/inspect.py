"""`check` and `explain`."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slatewise.cli.options import live_settings, open_log
from slatewise.errors import SlatewiseError

if TYPE_CHECKING:
    from slatewise.events.types import Candidates
    from slatewise.settings import Settings

commands = typer.Typer()


@commands.command()
def check() -> None:
    """Try the settings, topics, store, model versions and model server, and say what to change."""
    settings = live_settings()

    from slatewise.cli.checks import run_checks

    failures = 0
    for name, passed, message in run_checks(settings):
        typer.echo(f"{'ok  ' if passed else 'FAIL'} {name}: {message}")
        failures += not passed
    if failures:
        raise typer.Exit(1)


@commands.command()
def explain(
    request: Annotated[
        str, typer.Argument(help="A request as JSON, or the id of one in the log or the topics.")
    ],
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="[LOG]...", help="Where to look for the id.")
    ] = None,
) -> None:
    """Rank one request with today's features and model, and show why its list won."""
    settings = live_settings()
    candidates = _find(request, logs, settings)

    from rich.console import Console

    from slatewise.cli.explanation import show
    from slatewise.features.store import Store
    from slatewise.ranking.reranker import Reranker

    with ExitStack() as stack:
        predictor = None
        if not settings.model.server:
            from slatewise_models.offline import offline_predictor

            predictor = stack.enter_context(offline_predictor(settings))
        explanation = Reranker(settings, predictor).explain(candidates)
    console = Console()
    show(explanation, Store(settings.features), console if console.is_terminal else Console(width=200))


def _find(request: str, logs: list[Path] | None, settings: "Settings") -> "Candidates":
    from slatewise.events.codec import Codec
    from slatewise.events.types import Candidates
    from slatewise.streams.logs import dump

    if request.lstrip().startswith("{"):
        return Codec("json").decode(Candidates, request.encode(), time.time())
    with tempfile.TemporaryDirectory() as directory:
        paths = logs or [Path(directory, "topics.jsonl")]
        if not logs:
            dump(settings, paths[0])
        with open_log(paths, settings) as log:
            for event in log:
                if isinstance(event, Candidates) and event.request_id == request:
                    return event
    raise SlatewiseError(f"there is no request {request!r} in the {'log' if logs else 'topics'}")
