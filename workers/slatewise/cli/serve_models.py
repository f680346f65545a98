"""`slatewise serve-models`."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from slatewise.errors import SlatewiseError

commands = typer.Typer()


@commands.command("serve-models")
def serve_models(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Holds a directory for each version.")],
    name: Annotated[str, typer.Option(help="The model's name in requests.")] = "slatewise",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one, and logs it.")] = 8500,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    keep: Annotated[int, typer.Option(min=1, help="How many of the newest versions stay loaded.")] = 2,
    cert_file: Annotated[Path | None, typer.Option(help="Serve over TLS, with this certificate.")] = None,
    key_file: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
) -> None:
    """Serve the numbered SavedModels under DIR over TF Serving's gRPC API, and pick up new ones."""
    if (cert_file is None) != (key_file is None):
        raise SlatewiseError("--cert-file and --key-file go together")
    if directory.exists() and not directory.is_dir():
        raise SlatewiseError(f"{directory} is not a directory")
    if (directory / "saved_model.pb").exists():
        raise SlatewiseError(
            f"{directory} is one version: give the directory that holds the numbered versions"
        )
    key_pair = (key_file.read_bytes(), cert_file.read_bytes()) if key_file and cert_file else None
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("slatewise_models").setLevel(logging.INFO)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # TensorFlow imports Keras if it can. Serving has no use for it, and starts much sooner without.
    sys.modules["keras"] = None  # type: ignore[assignment]

    from slatewise_models.server import serve

    serve(directory, name, host=host, port=port, keep=keep, key_pair=key_pair)
