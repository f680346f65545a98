"""Texts as numbers: 64-bit keys for ids, and 32-bit tokens for feature values.

Checkpoints and model versions hold these numbers, so the hash is part of their formats.
"""

from collections.abc import Sequence
from functools import cache
from typing import cast

import numpy as np

from slatewise.arrays import Array, Ints, Keys, Tokens, kernel

NO_SALT = np.uint64(0)


def keys_of(texts: Sequence[str], salt: np.uint64 = NO_SALT) -> Keys:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    return _hash_texts(np.frombuffer("".join(texts).encode(), np.uint8), lengths, salt)


@cache
def salt_of(field: str) -> np.uint64:
    """What keeps one field's tokens apart from another's."""
    return keys_of([field])[0]


def tokens_of(keys: Keys) -> Tokens:
    """Never 0, which stands for no value."""
    return np.maximum(keys >> np.uint64(32), 1).astype(np.uint32)


def id_tokens(entity: str, ids: Sequence[str | None]) -> Tokens:
    """0 where there is no id."""
    if all(ids):
        return tokens_of(keys_of(cast(Sequence[str], ids), salt_of(f"{entity}_id")))
    tokens = id_tokens(entity, [id_ or "-" for id_ in ids])
    tokens[[not id_ for id_ in ids]] = 0
    return tokens


def user_tokens(user_ids: Sequence[str | None]) -> Tokens:
    return id_tokens("user", user_ids)


@kernel
def mix(key: np.uint64) -> np.uint64:
    """SplitMix64's finaliser: every bit of the result depends on every bit of the key."""
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@kernel
def hash_bytes(data: Array, start: int, end: int, salt: np.uint64) -> np.uint64:
    key = np.uint64(0xCBF29CE484222325) ^ salt
    for at in range(start, end):
        key = (key ^ np.uint64(data[at])) * np.uint64(0x100000001B3)
    return mix(key)


@kernel
def _hash_texts(utf8: Array, lengths: Ints, salt: np.uint64) -> Keys:
    keys = np.empty(len(lengths), np.uint64)
    one_byte_each = lengths.sum() == len(utf8)
    end = 0
    for text in range(len(lengths)):
        start = end
        if one_byte_each:
            end += lengths[text]
        else:
            for _ in range(lengths[text]):
                end += 1
                while end < len(utf8) and utf8[end] & 0xC0 == 0x80:
                    end += 1
        keys[text] = hash_bytes(utf8, start, end, salt)
    return keys


@kernel
def distinct(keys: Keys) -> tuple[Ints, Ints]:
    """Where each distinct key first stands, and for every key its number among those."""
    mask = 15
    while mask < 2 * len(keys):
        mask = 2 * mask + 1
    cells = np.full(mask + 1, -1, np.int32)
    first, number = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    found = 0
    for at in range(len(keys)):
        cell = np.int64(keys[at] & np.uint64(mask))
        while cells[cell] >= 0 and keys[first[cells[cell]]] != keys[at]:
            cell = (cell + 1) & mask
        if cells[cell] < 0:
            cells[cell], first[found] = found, at
            found += 1
        number[at] = cells[cell]
    return first[:found], number
