"""A worker's two connections: one to Redis and one to Postgres, each shared by all of its requests."""

import hashlib
from collections import defaultdict
from typing import Any, LiteralString

import hiredis
import psycopg
from redis.asyncio import ConnectionPool
from redis.exceptions import NoScriptError, ResponseError

from cache_app.batching import Batcher

Command = tuple[Any, ...]


class Script:
    """A Lua script, loaded whenever a pipe connects."""

    registry: list["Script"] = []

    def __init__(self, keys: int, source: str) -> None:
        self.source = source
        self._start = (b"EVALSHA", hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode(), keys)
        Script.registry.append(self)

    def __call__(self, *keys_and_arguments: Any) -> Command:
        return self._start + keys_and_arguments


class RedisPipe(Batcher[Command, Any]):
    """A command that Redis refuses, as when it is full, is answered with None."""

    name = "Redis"

    def __init__(self, url: str) -> None:
        self._connection = ConnectionPool.from_url(url, protocol=2, socket_timeout=None).make_connection()
        self.connections_made = 0
        super().__init__()

    async def _connect(self) -> None:
        await self._connection.connect()
        if None in await self._exchange([("SCRIPT", "LOAD", script.source) for script in Script.registry]):
            raise ResponseError("it refused to load a script")
        self.connections_made += 1

    async def _exchange(self, questions: list[Command]) -> list[Any]:
        await self._connection.send_packed_command(b"".join(map(hiredis.pack_command, questions)), check_health=False)
        answers = []
        for _ in questions:
            try:
                answers.append(await self._connection.read_response())
            except NoScriptError:
                raise
            except ResponseError:
                answers.append(None)
        return answers

    async def _disconnect(self) -> None:
        await self._connection.disconnect(nowait=True)


class PostgresPipe(Batcher[tuple[LiteralString, Any], list[Any]]):
    """Asked a query and a key, it answers with the values found.

    The query takes an array of keys and returns pairs of key and value.
    """

    name = "Postgres"

    def __init__(self, url: str) -> None:
        self._url = url
        self._cursor: psycopg.AsyncCursor[Any] | None = None
        super().__init__()

    async def _connect(self) -> None:
        connection = await psycopg.AsyncConnection.connect(self._url, autocommit=True)
        self._cursor = connection.cursor(binary=True)
        # A plan made while a table was empty would otherwise go on scanning it as it grows.
        await self._cursor.execute("SET enable_seqscan = off")

    async def _exchange(self, questions: list[tuple[LiteralString, Any]]) -> list[list[Any]]:
        assert self._cursor
        keys_by_query = defaultdict(set)
        for query, key in questions:
            keys_by_query[query].add(key)
        found = defaultdict(list)
        for query, keys in keys_by_query.items():
            await self._cursor.execute(query, [list(keys)])
            for key, value in await self._cursor.fetchall():
                found[query, key].append(value)
        return [found[question] for question in questions]

    async def _disconnect(self) -> None:
        if self._cursor:
            await self._cursor.connection.close()
            self._cursor = None
