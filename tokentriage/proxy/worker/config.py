"""Keeps a worker's copy of the keys, rules, upstreams, purges and prices fresh."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import LiteralString

from django.db import connection

from cache_app.models import Installation
from cache_app.providers.errors import ProxyError
from cache_app.purge.tombstones import Tombstones
from cache_app.semantic.criteria import MatchCriteria
from cache_app.storage.keyspace import Keyspace
from cache_app.storage.pipelined import PipelinedClient, UnavailableError
from cache_app.storage.postgres import PipelinedPostgres
from cache_app.tenancy.callers import Keyring
from cache_app.tenancy.directory import Directory
from evidence_app.calibration.active_licences import licensed_criteria
from evidence_app.core.outcome import Kind
from pricing_app.core.price_list import PriceList
from pricing_app.snapshots import snapshot_store

POLL_SECONDS = 0.25
_VERSIONS = """
    SELECT config_version,
        (SELECT snapshot_id FROM pricing_app_activation ORDER BY id DESC LIMIT 1),
        (SELECT coalesce(max(id), 0) FROM cache_app_purge)
    FROM cache_app_installation
"""
_POLL: LiteralString = f"SELECT unnest(%b::text[]), ARRAY[a, b, c]::bigint[] FROM ({_VERSIONS}) versions(a, b, c)"


class LiveConfig(PipelinedClient[None, None]):
    """`execute` reloads the configuration. While Postgres is away, the last copy holds."""

    name = "Postgres (configuration)"
    timeout_seconds = 2.0

    directory: Directory
    prices: PriceList
    keys: Keyspace
    licences: dict[Kind, dict[tuple[int, int], MatchCriteria]]
    """The licences in force, by kind, and then by rule and project."""

    def __init__(self) -> None:
        self.tombstones = Tombstones()
        self.loaded = asyncio.Event()
        self._versions: list[int | None] = [None]
        self._keyring = Keyring()
        self._thread = ThreadPoolExecutor(1, "configuration")
        super().__init__()

    async def keep_polling(self, postgres: PipelinedPostgres) -> None:
        """Polls the versions, and reloads only when one has changed: the reload's thread competes with requests."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            is_current, asked_at = False, time.monotonic()
            with suppress(UnavailableError):
                is_current = await postgres.execute((_POLL, "versions")) == [self._versions]
            if is_current:
                self.tombstones.confirmed_at = asked_at
            else:
                self.send_nowait(None)

    async def reloaded_directory(self) -> Directory:
        try:
            await self.execute(None)
        except UnavailableError:
            message = "This key or upstream is not known here, and the database cannot be reached to check it."
            raise ProxyError(503, "database_unavailable", message, retry=True) from None
        return self.directory

    async def _connect(self) -> None:
        await self._loop.run_in_executor(self._thread, self._read)
        self.loaded.set()

    def _send(self, questions: list[None]) -> None:
        def end(reading: asyncio.Future[None]) -> None:
            if error := reading.exception():
                self._break(error)
            else:
                self._answer(questions)

        self._loop.run_in_executor(self._thread, self._read).add_done_callback(end)

    async def _disconnect(self) -> None:
        self._thread.submit(lambda: connection.close())

    def _read(self) -> None:
        began = time.monotonic()
        with connection.cursor() as cursor:
            cursor.execute(_VERSIONS)
            version, snapshot_id, last_purge = cursor.fetchone()
        self.prices = snapshot_store.load(snapshot_id)
        if last_purge > self.tombstones.latest:
            self.tombstones.refresh()
        if version != self._versions[0]:
            self.keys = Installation.keyspace()
            directory = Directory.load(self._keyring)
            licences = {kind: licensed_criteria(kind) for kind in (Kind.SEMANTIC, Kind.NORMALIZED)}
            self.directory, self.licences = directory, licences
        self._versions, self.tombstones.confirmed_at = [version, snapshot_id, last_purge], began
