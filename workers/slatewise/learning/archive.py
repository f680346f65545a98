"""Where checkpoints are kept: a directory of `.npz` files that appear whole or not at all."""

import contextlib
import io
import logging
import os
import re
import time
import zipfile
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from fsspec.implementations.local import LocalFileSystem

from slatewise.arrays import Array
from slatewise.errors import SlatewiseError
from slatewise.storage import open_storage

log = logging.getLogger(__name__)

KEPT = 3
_NAME = re.compile(r"(\d{12})(?:-(\d{10})\.(npz|partial)|\.epoch)")

Reader = Callable[[str], Array]
Loaded = TypeVar("Loaded")


class Archive:
    """Files are `EPOCH-SERIAL.npz`, so that names sort by age, and `EPOCH.epoch` for the latest claim."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._fs, self._root = open_storage(uri)

    def newest(self) -> str | None:
        return max(self._names(".npz"), default=None)

    def claim_epoch(self) -> int:
        """An epoch that is the caller's alone. The clock keeps epochs rising if the directory is emptied."""
        try:
            self._fs.makedirs(self._root, exist_ok=True)
            while True:
                epoch = max(self._latest_epoch() + 1, int(time.time()))
                with contextlib.suppress(FileExistsError):
                    self._fs.open(self._path(f"{epoch:012d}.epoch"), "xb").close()
                    return epoch
        except OSError as error:
            raise SlatewiseError(f"cannot write to {self._uri}: {error}") from None

    def write(self, epoch: int, arrays: dict[str, Array]) -> None:
        if (latest := self._latest_epoch()) > epoch:
            raise SlatewiseError(
                f"another learner has taken over {self._uri}: epoch {latest} follows {epoch}"
            )
        newest = self.newest()
        name = f"{epoch:012d}-{int(newest[13:23]) + 1 if newest else 0:010d}"
        partial = self._path(f"{name}.partial")
        try:
            self._fs.makedirs(self._root, exist_ok=True)
            self._remove(self._names(".partial"))
            with self._fs.open(partial, "wb") as file:
                np.savez(file, allow_pickle=False, **arrays)
            self._sync(partial)
            self._fs.mv(partial, self._path(f"{name}.npz"))
            self._sync(self._root)
            self._remove(self._names(".npz")[:-KEPT] + self._names(".epoch")[:-1])
        except OSError as error:
            with contextlib.suppress(OSError):
                self._fs.rm_file(partial)
            raise SlatewiseError(f"cannot save a checkpoint in {self._uri}: {error}") from None

    def read(self, build: Callable[[Reader], Loaded]) -> Loaded | None:
        """What `build` makes of the newest file that is whole, or None if there are no files."""
        names = self._names(".npz")
        for name in reversed(names):
            try:
                with self._fs.open(self._path(name), "rb") as file, zipfile.ZipFile(file) as members:
                    # A member is read whole, which checks its CRC-32, before NumPy trusts its header.
                    return build(lambda key: np.load(io.BytesIO(members.read(f"{key}.npy"))))
            except (SlatewiseError, MemoryError):
                raise
            except Exception as error:  # damage shows as almost any error of zipfile's
                log.error("checkpoint %s in %s cannot be used: %r", name, self._uri, error)
        if names:
            raise SlatewiseError(f"no checkpoint in {self._uri} can be read: remove them to start afresh")
        return None

    def _names(self, suffix: str = "") -> list[str]:
        self._fs.invalidate_cache(self._root)
        try:
            names = [path.rpartition("/")[2] for path in self._fs.ls(self._root, detail=False)]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise SlatewiseError(f"cannot list {self._uri}: {error}") from None
        return sorted(name for name in names if _NAME.fullmatch(name) and name.endswith(suffix))

    def _latest_epoch(self) -> int:
        return max((int(name[:12]) for name in self._names()), default=0)

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _remove(self, names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name))

    def _sync(self, path: str) -> None:
        """An object store's write is durable once it returns. A local one is not."""
        if isinstance(self._fs, LocalFileSystem):
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
