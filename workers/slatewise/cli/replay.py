"""`slatewise replay`."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from slatewise.cli.options import SkipBad, live_settings, open_log, time_option
from slatewise.errors import SlatewiseError
from slatewise.events.types import MAX_LIST_SIZE

if TYPE_CHECKING:
    from slatewise.events.types import Feedback
    from slatewise.replay.ledger import Ledger
    from slatewise.replay.report import Report
    from slatewise.replay.run import Step

commands = typer.Typer()

REGRESSION = 3
"""The exit status. 1 is for errors, and 2 for wrong usage."""


def _flag(name: str, meaning: str) -> Any:
    return typer.Option(name, help=meaning)


def _value(name: str, metavar: str, meaning: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=meaning, **limits)


@commands.command()
def replay(
    logs: Annotated[
        list[Path] | None, typer.Argument(metavar="LOG...", help="Event logs, or tables.")
    ] = None,
    since: Annotated[
        str | None, _value("--from", "TIME", "The first request to rank. Unset: where training ended.")
    ] = None,
    strategies: Annotated[
        list[str] | None, _value("--strategy", "NAME", "Repeat it to compare. Unset: the settings'.")
    ] = None,
    versions: Annotated[
        list[int] | None, _value("--model-version", "N", "Repeat it to compare. Unset: the one in service.")
    ] = None,
    list_size: Annotated[
        int | None, _value("--list-size", "N", "Replaces each request's.", min=1, max=MAX_LIST_SIZE)
    ] = None,
    frozen: Annotated[bool, _flag("--frozen", "Learn and update nothing after --from.")] = False,
    k: Annotated[
        int, _value("--k", "N", "The cut-off of precision and NDCG.", min=1, max=MAX_LIST_SIZE)
    ] = 10,
    shuffled: Annotated[bool, _flag("--shuffled", "The logged lists were uniformly random.")] = False,
    per_user: Annotated[bool, _flag("--per-user", "Average over users, not over lists.")] = False,
    topics: Annotated[bool, _flag("--topics", "Read the Kafka topics in place of a log.")] = False,
    until: Annotated[
        str | None, _value("--until", "TIME", "With --topics: read only the events before this.")
    ] = None,
    skip_bad: SkipBad = False,
    json: Annotated[Path | None, _value("--json", "FILE", "Write every figure here.")] = None,
    lists: Annotated[
        Path | None, _value("--lists", "FILE", "Write a log line for each request and strategy here.")
    ] = None,
    html: Annotated[Path | None, _value("--html", "FILE", "Write a page with plots here.")] = None,
    fail_on_regression: Annotated[
        bool, _flag("--fail-on-regression", f"Exit with {REGRESSION} on a regression.")
    ] = False,
) -> None:
    """Rank a log's requests again, each knowing only the events before it, and compare the lists."""
    from slatewise.scoring.versions import Versions
    from slatewise.settings import load_settings

    if bool(logs) == topics:
        raise SlatewiseError("give either a LOG or --topics")
    if until and not topics:
        raise SlatewiseError("--until goes with --topics")
    settings, start, end = load_settings(), time_option("--from", since), time_option("--until", until)
    strategies = _known(strategies or [settings.ranking.strategy])
    versions = list(dict.fromkeys(versions or [Versions(settings.model).current()]))
    _check_outputs([path for path in (json, lists, html) if path], logs or [])

    from slatewise.replay import run
    from slatewise.replay.ledger import Ledger, Options
    from slatewise.replay.report import build_report

    manifests = [Versions(settings.model).load(version).manifest for version in versions]
    if start is None:
        start = max((manifest.until for manifest in manifests if manifest.until is not None), default=None)
    ledger = Ledger(Options(k, list_size, shuffled, per_user))
    with ExitStack() as stack:
        log = stack.enter_context(open_log(logs or [stack.enter_context(_dumped(end))], settings, skip_bad))
        first = max(start or 0, log.start)
        if not log.requests or first > log.end:
            hint = "--from" if since else "where training ended; give --from to start earlier"
            raise SlatewiseError("the log has no requests" + (f" after {hint}" if log.requests else ""))

        from slatewise_models.offline import offline_predictor

        # Left unnamed: importing TensorFlow keeps this frame alive, and a model that outlives it complains.
        records = run.replay(
            settings,
            log,
            stack.enter_context(offline_predictor(settings, versions)),
            start=start,
            strategies=strategies,
            versions=versions,
            list_size=list_size,
            frozen=frozen,
        )
        _record(records, ledger, lists, first, log.end)
    report = build_report(ledger, max(manifest.last_request for manifest in manifests))
    _publish(report, json, html)
    if fail_on_regression and (report.regressions or not report.trust.figure):
        typer.echo(
            f"slatewise: {'; '.join(report.regressions) or 'no figure can rule out a regression'}", err=True
        )
        raise typer.Exit(REGRESSION)


def _known(strategies: list[str]) -> list[str]:
    from slatewise.settings import STRATEGIES

    for name in strategies:
        if name not in STRATEGIES:
            raise SlatewiseError(f"--strategy: {name!r} is not one of {', '.join(STRATEGIES)}")
    return list(dict.fromkeys(strategies))


def _check_outputs(outputs: list[Path], logs: list[Path]) -> None:
    """Before the work, which may take long."""
    for path in outputs:
        if path.is_dir() or not path.parent.is_dir():
            raise SlatewiseError(f"{path} cannot be written: name a file in a directory that exists")
        if path.resolve() in [log.resolve() for log in logs]:
            raise SlatewiseError(f"{path} is a log to replay, and would be overwritten")


@contextmanager
def _dumped(end: float | None) -> Iterator[Path]:
    """All that the topics hold, since the events before --from make up the state."""
    from slatewise.streams.logs import dump

    with tempfile.TemporaryDirectory(prefix="slatewise-") as directory:
        path = Path(directory, "topics.jsonl")
        dump(live_settings(), path, None, end)
        yield path


def _record(
    records: Iterable["Step | Feedback"], ledger: "Ledger", lists: Path | None, start: float, end: float
) -> None:
    from slatewise.events.log import create_log, log_line
    from slatewise.progress import bars
    from slatewise.replay.run import Step

    with bars() as progress, create_log(lists) if lists else nullcontext() as file:
        task = progress.add_task("Catching up to the first request", total=None)
        for record in records:
            ledger.add(record)
            if isinstance(record, Step):
                done = record.requests[-1].time - start
                progress.update(task, description="Replaying", completed=done, total=end - start)
                if file:
                    by_request = zip(*record.answers.values(), strict=True)
                    file.writelines(log_line(answer) for answers in by_request for answer in answers)


def _publish(report: "Report", json: Path | None, html: Path | None) -> None:
    import msgspec
    from rich.console import Console

    from slatewise.replay.page import render
    from slatewise.replay.terminal import print_report

    if json:
        json.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    if html:
        html.write_text(render(report), "utf-8")
    print_report(report, Console())
