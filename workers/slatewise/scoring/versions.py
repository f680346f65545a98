"""The model versions under `model.uri`, and the pointer that says which is in service.

The model server reads `<uri>/<name>/`, and keeps the two highest numbers loaded. Those are always the
version in service and the one before, because all that were refused or rolled back lie elsewhere.
"""

import uuid
from pathlib import Path

import msgspec

from slatewise.errors import SlatewiseError
from slatewise.scoring.bundle import MANIFEST, WEIGHTS, Bundle
from slatewise.settings import Model
from slatewise.storage import open_storage


class Pointer(msgspec.Struct):
    format: int
    current: int
    previous: int | None


class Versions:
    def __init__(self, settings: Model) -> None:
        self._files, self._root = open_storage(settings.uri)
        self._served, self._aside = (
            f"{self._root}/{settings.name}",
            f"{self._root}/{settings.name}-not-served",
        )
        self._pointer = f"{self._root}/{settings.name}.json"

    def pointer(self) -> Pointer | None:
        try:
            return msgspec.json.decode(self._files.cat_file(self._pointer), type=Pointer)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise SlatewiseError(f"{self._pointer} is damaged: {error}") from None

    def current(self) -> int:
        if pointer := self.pointer():
            return pointer.current
        raise SlatewiseError(f"no model version in {self._root}: run `slatewise train LOG` first")

    def load(self, version: int | None = None) -> Bundle:
        version = self.current() if version is None else version
        directory = self._directory(version)
        try:
            return Bundle.parse(
                version, *(self._files.cat_file(f"{directory}/{name}") for name in (MANIFEST, WEIGHTS))
            )
        except FileNotFoundError as error:
            raise SlatewiseError(f"model version {version} is incomplete: {error}") from None

    def download(self, version: int, directory: Path) -> None:
        self._files.get(self._directory(version), str(directory / str(version)), recursive=True)

    def add(self, exported: Path, *, promote: bool) -> int:
        """Give an exported bundle the next number. It appears whole or not at all."""
        version = max(self._numbers(self._served) + self._numbers(self._aside), default=0) + 1
        pointer = self.pointer()
        staging = self._temporary()
        self._files.put(str(exported), staging, recursive=True)
        if promote:
            for rolled_back in self._numbers(self._served):
                if pointer and rolled_back > pointer.current:
                    self._move(f"{self._served}/{rolled_back}", self._aside, rolled_back)
        self._move(staging, self._served if promote else self._aside, version)
        if promote:
            self._point(version, pointer.current if pointer else None)
        return version

    def roll_back(self) -> int:
        pointer = self.pointer()
        if pointer is None or pointer.previous is None:
            raise SlatewiseError("there is no earlier version to roll back to")
        self.load(pointer.previous)
        self._point(pointer.previous, None)
        return pointer.previous

    def _directory(self, version: int) -> str:
        for parent in (self._served, self._aside):
            if version in self._numbers(parent):
                return f"{parent}/{version}"
        raise SlatewiseError(f"there is no model version {version} in {self._root}")

    def _numbers(self, parent: str) -> list[int]:
        paths = self._files.ls(parent, detail=False) if self._files.exists(parent) else []
        return [int(name) for path in paths if (name := Path(path).name).isdecimal()]

    def _move(self, source: str, parent: str, version: int) -> None:
        self._files.makedirs(parent, exist_ok=True)
        self._files.mv(source, f"{parent}/{version}", recursive=True)

    def _point(self, current: int, previous: int | None) -> None:
        staging = self._temporary()
        self._files.pipe_file(staging, msgspec.json.encode(Pointer(1, current, previous)))
        self._files.mv(staging, self._pointer)

    def _temporary(self) -> str:
        self._files.makedirs(self._root, exist_ok=True)
        return f"{self._root}/.part-{uuid.uuid4().hex}"
