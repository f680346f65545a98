"""The model as training and replay reach it, with no server of Slatewise's running."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from slatewise.scoring.client import ModelClient, Predictor
from slatewise.scoring.versions import Versions
from slatewise.settings import Settings
from slatewise_models.session import LocalModels


@contextmanager
def offline_predictor(settings: Settings, versions: Sequence[int] | None = None) -> Iterator[Predictor]:
    """These versions, or the one in service, in this process. A team's own model is called on its server."""
    if settings.model.own:
        with closing(ModelClient(settings.model)) as client:
            yield client
        return
    stored = Versions(settings.model)
    with tempfile.TemporaryDirectory() as directory:
        for version in versions or [stored.current()]:
            stored.download(version, Path(directory))
        yield LocalModels(Path(directory))
