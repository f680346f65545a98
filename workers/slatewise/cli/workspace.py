"""`init`, and `simulate` for those who have no log yet."""

from pathlib import Path
from typing import Annotated, Any

import typer

from slatewise.cli.options import Logs, Seed, SkipBad

commands = typer.Typer()


def _column(meaning: str) -> Any:
    return typer.Option(metavar="NAME", help=f"In a table: the column of {meaning}.")


@commands.command()
def init(
    logs: Logs,
    redis: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Keep features in Redis, not SQLite.")
    ] = None,
    item_column: Annotated[str | None, _column("the item's id")] = None,
    user_column: Annotated[str | None, _column("the user's id")] = None,
    time_column: Annotated[str | None, _column("when the item was shown")] = None,
    click_column: Annotated[str | None, _column("whether it was clicked")] = None,
    request_column: Annotated[str | None, _column("the list's id")] = None,
    position_column: Annotated[str | None, _column("the slot")] = None,
    seen_column: Annotated[str | None, _column("whether the slot was seen")] = None,
    score_column: Annotated[str | None, _column("the ranking stage's score")] = None,
    propensity_column: Annotated[str | None, _column("the logging policy's propensity")] = None,
    context_column: Annotated[list[str] | None, _column("a context feature (repeatable)")] = None,
    period: Annotated[
        float | None, typer.Option(min=1, help="In a table with no list id: seconds that a list spans.")
    ] = None,
    items: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of item features.")] = None,
    users: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of user features.")] = None,
    skip_bad: SkipBad = False,
) -> None:
    """Make this directory a workspace: infer the features, write the settings, load the store."""
    from slatewise.features.store import Store
    from slatewise.features.workspace import init_workspace

    table = {
        "item": item_column,
        "user": user_column,
        "time": time_column,
        "click": click_column,
        "request": request_column,
        "position": position_column,
        "seen": seen_column,
        "score": score_column,
        "propensity": propensity_column,
        "context": context_column,
        "period": period,
        "items": items and str(items),
        "users": users and str(users),
    }
    overrides = {"table": {key: value for key, value in table.items() if value}, "features": {"redis": redis}}
    settings = init_workspace(Path(), logs, overrides, skip_bad=skip_bad)
    for entity, features in Store(settings.features).schema(None).items():
        listed = ", ".join(f"{feature.name} ({feature.kind})" for feature in features)
        typer.echo(f"{entity.capitalize()} features: {listed or 'none'}")
    seen = "every slot counts as seen" if settings.join.all_seen else "exposures say what was seen"
    typer.echo(f"Interactions count for {settings.join.window:g} s after their list; {seen}.")
    if settings.join.window > 3600:
        typer.echo(
            "PRFM waits that long to learn from a list. If clicks come sooner live, lower join.window."
        )
    typer.echo(
        "feature_repo/features.toml also lists what is ignored. Review it, then `slatewise train LOG`."
    )


@commands.command()
def simulate(
    output: Annotated[Path, typer.Argument(metavar="FILE", help="The log to write. It must not exist.")],
    lists: Annotated[int, typer.Option(min=1, help="Requests, at four a second from 2026-03-02.")] = 10_000,
    seed: Seed = 0,
) -> None:
    """Write the log of a simulated shop, to try the other commands on."""
    from itertools import chain

    from slatewise.events.log import create_log, log_line
    from slatewise.sandbox.simulator import Shop, ShopConfig

    shop = Shop(ShopConfig(items=500, users=1000), seed)
    output.touch(exist_ok=False)
    with create_log(output) as file:
        file.writelines(map(log_line, chain(shop.catalog(), shop.log(lists))))
