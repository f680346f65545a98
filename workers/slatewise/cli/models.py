"""`train`, `rollback` and `tune`."""

from typing import Annotated

import typer

from slatewise.cli.options import Logs, Seed, SkipBad, Until, open_log, time_option
from slatewise.errors import SlatewiseError

commands = typer.Typer()


@commands.command()
def train(
    logs: Logs,
    until: Until = None,
    seed: Seed = 0,
    force: Annotated[
        bool, typer.Option("--force", help="Promote the version even if it looks worse.")
    ] = False,
    skip_bad: SkipBad = False,
) -> None:
    """Train a new model version, and put it in service unless it is clearly worse."""
    from slatewise.settings import load_settings

    settings, end = load_settings(), time_option("--until", until)
    with open_log(logs, settings, skip_bad) as log:
        from slatewise_models import training

        trained = training.train(settings, log, end, seed, force=force)
    figures = trained.manifest.held_out
    typer.echo(f"Trained version {trained.version} on {trained.lists:,} lists.")
    for name, prefix in (("Click", ""), ("Scroll on", "next_")):
        if f"{prefix}auc" in figures:
            auc, loss, calibration = (figures[prefix + key] for key in ("auc", "log_loss", "calibration"))
            typer.echo(
                f"{name}, held out: AUC {auc:.3f}, log loss {loss:.4f}, "
                f"calibration {calibration:.2f} (predicted/observed)"
            )
    if not trained.manifest.has_depth:
        typer.echo(
            "The log does not show where users stopped, "
            f"so `next` is the constant {trained.manifest.mean_next}."
        )
    typer.echo(f"Effects of neighbours in a list: {', '.join(trained.list_effects) or 'none found'}.")
    if not settings.model.own:
        verdict = (
            "proposes for `full`"
            if trained.manifest.prm_proposes
            else "wins too seldom to propose for `full`"
        )
        typer.echo(f"PRM {verdict}.")
    if trained.objection:
        raise SlatewiseError(
            f"version {trained.version} was not promoted: {trained.objection} (--force overrides)"
        )
    typer.echo(f"Version {trained.version} is in service.")


@commands.command()
def rollback() -> None:
    """Put the model version before this one back in service."""
    from slatewise.scoring.versions import Versions
    from slatewise.settings import load_settings

    settings = load_settings()
    typer.echo(f"Version {Versions(settings.model).roll_back()} is in service.")

    from slatewise.cli.checks import check_version

    try:
        check_version(settings)
    except SlatewiseError as error:
        typer.echo(f"slatewise: warning: {error}", err=True)


@commands.command()
def tune(
    logs: Logs,
    until: Until = None,
    trials: Annotated[int, typer.Option(min=1, help="Settings to try.")] = 20,
    seed: Seed = 0,
    skip_bad: SkipBad = False,
) -> None:
    """Search PRFM's settings on validation lists, and print the best for slatewise.toml."""
    import tomli_w

    from slatewise.replay.tune import tune_prfm
    from slatewise.settings import load_settings

    settings, end = load_settings(), time_option("--until", until)
    with open_log(logs, settings, skip_bad) as log:
        result = tune_prfm(settings, log, end, trials, seed)
    typer.echo(f"# Share of clicked-over-skipped pairs in order, on {result.lists:,} validation lists:")
    typer.echo(f"# {result.current:.4f} with today's settings, {result.best:.4f} with these.")
    typer.echo(tomli_w.dumps({"prfm": result.settings}), nl=False)
