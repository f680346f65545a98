"""The file system behind `model.uri`, which holds model versions and PRFM checkpoints."""

import fsspec

from slatewise.errors import SlatewiseError


def open_storage(uri: str) -> tuple[fsspec.AbstractFileSystem, str]:
    """The file system and the path in it. Listings are not cached, since other processes write there."""
    try:
        return fsspec.url_to_fs(uri, use_listings_cache=False)
    except (ValueError, ImportError) as error:
        raise SlatewiseError(f"model.uri: {error}") from None
