"""`init`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from slatewise.cli.options import Logs, SkipBad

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
    typer.echo("Review feature_repo/features.toml and slatewise.toml, then run `slatewise train LOG`.")
