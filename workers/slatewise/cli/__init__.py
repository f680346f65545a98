"""The `slatewise` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import sys
from importlib import import_module

import typer

from slatewise.errors import SlatewiseError

_MODULES = ("demo", "workspace", "models", "replay", "running", "topics", "inspect", "serve_models")


def build() -> typer.Typer:
    app = typer.Typer(
        help="A streaming re-ranker that chooses the best whole list.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in _MODULES:
        app.add_typer(import_module(f"slatewise.cli.{name}").commands)
    return app


def main() -> None:
    try:
        build()(prog_name="slatewise")
    except (SlatewiseError, OSError) as error:
        sys.exit(f"slatewise: {error}")
