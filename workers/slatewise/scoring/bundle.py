"""A model version: the SavedModel, with the in-worker weights and the feature encoding that belong to it."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from slatewise.arrays import Array
from slatewise.errors import SlatewiseError
from slatewise.features.encoding import Encoder, Encoding
from slatewise.features.layout import Feature, Layout

FORMAT = 1
MANIFEST, WEIGHTS = "assets.extra/slatewise.json", "assets.extra/slatewise.npz"
ENTITIES = ("item", "user", "context")


class Manifest(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    trained_at: float
    until: float | None
    last_request: float
    """The time of the latest request that it learned from."""
    seed: int
    features: dict[str, list[Feature]]
    has_depth: bool
    """Whether the training log showed where users stopped."""
    mean_next: float
    """The chance of scrolling on, wherever there is none for the item."""
    prm_proposes: bool = False
    own_version: int | None = None
    """For a model that Slatewise did not train: the version that DPWN was trained on."""
    held_out: dict[str, float] = {}


@dataclass
class Bundle:
    manifest: Manifest
    encoding: Encoding
    weights: dict[str, Array]
    version: int = 0

    def part(self, name: str) -> dict[str, Array]:
        return {
            key.removeprefix(f"{name}/"): array
            for key, array in self.weights.items()
            if key.startswith(f"{name}/")
        }

    def add(self, name: str, arrays: dict[str, Array]) -> None:
        self.weights |= {f"{name}/{key}": array for key, array in arrays.items()}

    def save(self, directory: Path) -> None:
        arrays = {
            "score_knots": self.encoding.score_knots,
            "slot_rates": self.encoding.slot_rates,
            **self.weights,
        }
        for entity in ENTITIES:
            encoder = getattr(self.encoding, entity)
            arrays |= {f"{entity}_knots": encoder.knots, f"{entity}_vocabulary": encoder.vocabulary}
        (directory / MANIFEST).parent.mkdir(parents=True, exist_ok=True)
        (directory / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(self.manifest)))
        np.savez(directory / WEIGHTS, allow_pickle=False, **arrays)

    @classmethod
    def parse(cls, version: int, manifest_file: bytes, weights_file: bytes) -> "Bundle":
        try:
            if (found := msgspec.json.decode(manifest_file)["format"]) != FORMAT:
                raise SlatewiseError(
                    f"model version {version} has format {found}; this release reads {FORMAT}"
                )
            manifest = msgspec.json.decode(manifest_file, type=Manifest)
            arrays = dict(np.load(io.BytesIO(weights_file), allow_pickle=False))
            item, user, context = (
                Encoder(
                    Layout(name, manifest.features[name]),
                    arrays.pop(f"{name}_knots"),
                    arrays.pop(f"{name}_vocabulary"),
                )
                for name in ENTITIES
            )
            encoding = Encoding(item, user, context, arrays.pop("score_knots"), arrays.pop("slot_rates"))
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, msgspec.DecodeError) as error:
            raise SlatewiseError(f"model version {version} is damaged: {error}") from None
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise SlatewiseError(f"model version {version} is damaged: it has weights that are not finite")
        return cls(manifest, encoding, arrays, version)
