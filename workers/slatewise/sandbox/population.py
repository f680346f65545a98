"""The simulated shop's items and users: what their features tell, and what stays hidden."""

from typing import Any

import numpy as np

from slatewise.arrays import Array

CATEGORIES = ("shoes", "coats", "bags", "books", "games", "audio", "phones", "kitchen", "garden", "toys")
TAGS = ("new", "sale", "eco", "gift", "classic", "compact", "premium", "bundle", "local", "limited")
SEGMENTS = ("student", "parent", "professional", "retired", "hobbyist", "bargain-hunter")
COUNTRIES = ("DE", "FR", "GB", "ES", "PL")
BRANDS = 60
STYLES = 4


class Items:
    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.ids = np.array([f"i{number}" for number in range(count)], object)
        self.category = rng.integers(len(CATEGORIES), size=count)
        self.brand = rng.integers(BRANDS, size=count)
        self.tags = rng.random((count, len(TAGS))) < 0.2
        self.style = rng.normal(size=(count, STYLES))
        dearness = rng.normal(size=count)
        self.log_price = rng.normal(3.5, 0.4, len(CATEGORIES))[self.category] + 0.6 * dearness
        quality = rng.normal(size=count)
        self.rating = np.clip(3.9 + 0.35 * quality + rng.normal(0, 0.25, count), 1, 5)
        self.appeal = (
            rng.normal(0, 0.2, len(CATEGORIES))[self.category]
            + rng.normal(0, 0.2, BRANDS)[self.brand]
            + self.tags @ rng.normal(0, 0.1, len(TAGS))
            + 0.3 * quality
            + rng.normal(0, 0.35, count)
        )
        # The logit of scrolling on: some items invite browsing, and others end the visit.
        self.pull = (
            rng.normal(0, 0.6, len(CATEGORIES))[self.category]
            + self.tags @ rng.normal(0, 0.3, len(TAGS))
            - 0.35 * dearness
            + rng.normal(0, 0.6, count)
        )
        # The upstream ranker is wrong about each item in its own lasting way.
        self.misjudged = rng.normal(0, 0.3, count)

    def features(self, vector: bool, rng: np.random.Generator) -> dict[str, list[Any]]:
        tag_sets = [
            [tag for bit, tag in enumerate(TAGS) if code >> bit & 1] for code in range(1 << len(TAGS))
        ]
        columns = {
            "category": _named(CATEGORIES, self.category),
            "brand": _named([f"brand-{number}" for number in range(BRANDS)], self.brand),
            "price": np.exp(self.log_price).round(2).tolist(),
            "tags": [tag_sets[code] for code in (self.tags @ (1 << np.arange(len(TAGS)))).tolist()],
            "rating": self.rating.round(1).tolist(),
        }
        if vector:
            columns["style"] = (self.style + rng.normal(0, 0.5, self.style.shape)).round(3).tolist()
        return columns


class Users:
    def __init__(self, count: int, rng: np.random.Generator) -> None:
        self.ids = np.array([f"u{number}" for number in range(count)], object)
        self.segment = rng.integers(len(SEGMENTS), size=count)
        self.country = rng.integers(len(COUNTRIES), size=count)
        self.age = rng.integers(18, 80, count)
        self.taste = self._by_segment(rng, 0.4, 0.35, len(CATEGORIES))
        self.style = self._by_segment(rng, 0.08, 0.12, STYLES)
        self.thrift = 0.2 + self._by_segment(rng, 0.15, 0.1)
        self.eagerness = self._by_segment(rng, 0.15, 0.3)
        self.patience = self._by_segment(rng, 0.3, 0.4) + 0.01 * (self.age - 50)

    def _by_segment(self, rng: np.random.Generator, shared: float, own: float, *shape: int) -> Array:
        """A trait that a segment shares in part. The rest is the user's own, and no feature shows it."""
        of_segment = rng.normal(0, shared, (len(SEGMENTS), *shape))
        return of_segment[self.segment] + rng.normal(0, own, (len(self.segment), *shape))

    def features(self) -> dict[str, list[Any]]:
        return {
            "segment": _named(SEGMENTS, self.segment),
            "country": _named(COUNTRIES, self.country),
            "age": self.age.tolist(),
        }


def records(columns: dict[str, list[Any]], width: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """A dict for each row, padded to `width` fields with numbers and labels that mean nothing."""
    count = len(next(iter(columns.values())))
    labels = [f"v{number}" for number in range(20)]
    for number in range(1, width - len(columns) + 1):
        if number % 2:
            columns[f"extra_{number}"] = rng.normal(size=count).round(3).tolist()
        else:
            columns[f"extra_{number}"] = _named(labels, rng.integers(len(labels), size=count))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _named(names: Any, codes: Array) -> list[str]:
    return np.array(names, object)[codes].tolist()
