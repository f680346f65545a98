"""Reads Feast's documented Redis layout directly, which costs a tenth of Feast's own read.

A test holds the result equal to `Repository.read`.
"""

import struct
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import hiredis
from feast.infra.key_encoding_utils import serialize_entity_key
from feast.infra.online_stores.helpers import _mmh3
from feast.infra.online_stores.redis import RedisOnlineStore
from redis import Redis

from slatewise.features.repository import TIME, Columns, Repository, Wanted

Read = Callable[[Sequence[str | None]], Columns]


def reader(repository: Repository, wanted: Wanted) -> Read:
    """The quickest way to read these features."""
    config = repository.feast.config
    entities = {(repository.view(view).entity_columns[0].name, repository.key_type(view)) for view in wanted}
    if (
        repository.online.type == "redis"
        and repository.online.redis_type == "redis"
        and config.entity_key_serialization_version == 3
        and not config.registry.enable_online_feature_view_versioning
        and len(entities) == 1
    ):
        return RedisRead(repository, wanted)
    return lambda ids: repository.read(wanted, ids)


class RedisRead:
    """One pipeline of HMGETs, which differ only in their key."""

    def __init__(self, repository: Repository, wanted: Wanted) -> None:
        [node, *_], options = RedisOnlineStore._parse_connection_string(repository.online.connection_string)
        self._pool = Redis(**node, **options | {"retry": None, "protocol": 2}).connection_pool
        self._connection = self._pool.make_connection()
        self._repository, self._view = repository, next(iter(wanted))
        self._columns = [(view, name) for view, names in wanted.items() for name in (*names, TIME)]
        fields = [f"_ts:{view}" if name == TIME else _mmh3(f"{view}:{name}") for view, name in self._columns]
        keyless: Any = ("HMGET", "", *fields)
        self._head, self._tail = hiredis.pack_command(keyless).split(b"$0\r\n", 1)
        self._project = repository.feast.config.project.encode()
        self._text_keys = repository.key_type(self._view) == "STRING"
        self._prefix = self._any_key("x")[: -len(struct.pack("<I", 1) + b"x")]

    def __call__(self, ids: Sequence[str | None]) -> Columns:
        if self._text_keys:
            texts = [id_.encode() if id_ else b"" for id_ in ids]
            keys = [self._prefix + len(text).to_bytes(4, "little") + text for text in texts]
        else:
            keys = [self._any_key(id_) for id_ in ids]
        head, project, tail = self._head, self._project, self._tail
        commands = [b"%b$%d\r\n%b%b%b" % (head, len(key) + len(project), key, project, tail) for key in keys]
        try:
            self._connection.send_packed_command([b"".join(commands)])
            cells = list(chain.from_iterable([self._connection.read_response() for _ in ids]))
        except BaseException:
            self._connection.disconnect()  # replies still on their way must not answer the next read
            raise
        return {column: cells[at :: len(self._columns)] for at, column in enumerate(self._columns)}

    def _any_key(self, id_: str | None) -> bytes:
        key = self._repository.key(self._view, id_)
        return b"" if key is None else serialize_entity_key(key)
