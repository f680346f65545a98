"""The `slatewise` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import sys
import warnings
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


def _show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    """Importing Feast turns on every library's deprecation warnings, whatever the filters said before."""
    if not issubclass(category, DeprecationWarning):
        print(f"slatewise: warning: {message}", file=sys.stderr)


def main() -> None:
    warnings.showwarning = _show_warning
    # Events make many short-lived lists and no cycles. Frequent collections would only walk the heap.
    gc.set_threshold(100_000)
    try:
        build()(prog_name="slatewise")
    except (SlatewiseError, OSError) as error:
        sys.exit(f"slatewise: {error}")
