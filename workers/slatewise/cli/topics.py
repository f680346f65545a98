"""The commands that work on the topics."""

import re
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from slatewise.cli.options import Logs, SkipBad, Until, live_settings, open_log, time_option
from slatewise.errors import SlatewiseError

commands = typer.Typer()


@commands.command()
def topics() -> None:
    """Create the topics that are missing, with the right partitions and retention."""
    from slatewise.streams.admin import check_kafka, create_topics, layouts
    from slatewise.streams.cluster import connect

    settings = live_settings()
    created = create_topics(settings, connect(settings.kafka))
    for topic in layouts(settings):
        print(f"{'created' if topic in created else 'exists ':<9}{topic}")
    if problems := check_kafka(settings):
        raise SlatewiseError("\n".join(problems))


@commands.command()
def publish(logs: Logs, skip_bad: SkipBad = False) -> None:
    """Send a log's catalog, candidates and interactions to the topics."""
    from slatewise.streams import logs as topic_logs

    settings = live_settings()
    with open_log(logs, settings, skip_bad, time.time()) as log:
        sent = topic_logs.publish(settings, log)
    requests, interactions, catalog = sent["candidates"], sent["interaction"], sent["item"] + sent["user"]
    print(f"Sent {requests:,} requests, {interactions:,} interactions and {catalog:,} catalog events.")
    if requests and interactions:
        print(
            "These requests get new lists, and the learner takes the old interactions for theirs. "
            "To judge a past log, use `replay`.",
            file=sys.stderr,
        )


@commands.command()
def dump(
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="The earliest event time.")
    ] = None,
    until: Until = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file, or a .gz. Unset: stdout.")
    ] = None,
) -> None:
    """Write the catalog, candidates, lists and interactions on the topics as a log, without repeats."""
    from slatewise.streams import logs as topic_logs

    count = topic_logs.dump(
        live_settings(), output, time_option("--from", start), time_option("--until", until)
    )
    print(f"Wrote {count:,} events.", file=sys.stderr)


@commands.command("dead-letters")
def dead_letters(
    cause: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only those whose cause holds this.")
    ] = None,
    record: Annotated[
        list[str] | None, typer.Option(metavar="TOPIC:PARTITION:OFFSET", help="Only this one.")
    ] = None,
    since: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Only those refused since.")
    ] = None,
    resend: Annotated[bool, typer.Option("--resend", help="Send those chosen back to their topics.")] = False,
) -> None:
    """Count the dead letters by cause. With an option that chooses some, list those or send them back."""
    from slatewise.events.times import format_time
    from slatewise.streams import dead_letters as letters

    for place in record or ():
        if not re.fullmatch(r".+:\d+:\d+", place):
            raise SlatewiseError(f"--record: {place!r} is not TOPIC:PARTITION:OFFSET")
    settings, start, choosing = (
        live_settings(),
        time_option("--from", since),
        cause is not None or record or since,
    )
    chosen = (
        letter
        for letter in letters.read_dead_letters(settings)
        if (cause or "") in letter.cause
        and (not record or letters.origin(letter) in record)
        and (start is None or letter.time >= start)
    )
    if resend:
        if not choosing:
            raise SlatewiseError("--resend needs --cause, --record or --from to choose what to send")
        sent, skipped = letters.resend(settings, chosen)
        print(f"Sent {sent:,} back." + (f" Left {skipped:,} that are empty or cut short." if skipped else ""))
    elif choosing:
        for letter in chosen:
            print(f"{letters.origin(letter)}  {format_time(letter.time)}  {letter.cause}")
            print(f"    {(letter.value or b'')[:300]!r}")
    else:
        causes = letters.by_cause(chosen)
        print(f"{'count':>8}  {'latest':<28}  cause" if causes else "There are no dead letters.")
        for each in causes:
            print(f"{each.count:>8,}  {letters.origin(each.latest):<28}  {each.latest.cause}")


@commands.command()
def erase(user: Annotated[str, typer.Argument(metavar="USER", help="The user's id.")]) -> None:
    """Erase a user's features, history and PRFM weights."""
    from slatewise.streams.erasure import erase_user

    settings = live_settings()
    erase_user(settings, user)
    later = ". The learn worker erases them from PRFM when it reads the request"
    print(f"Erased {user} from the store{later if settings.kafka.brokers else ' and from PRFM'}.")
