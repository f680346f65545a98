"""Slatewise, a streaming re-ranker that chooses the best whole list."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that the command line starts without NumPy or Numba.
_HOMES = {
    "Candidates": "events.types",
    "Client": "streams.client",
    "Reranked": "events.types",
    "Reranker": "ranking.reranker",
    "Rules": "events.types",
    "Spacing": "events.types",
    "best_list": "ranking.fpsa",
    "fpsa": "ranking.fpsa",
    "load_settings": "settings",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'slatewise' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"slatewise.{_HOMES[name]}"), name)
    return value
