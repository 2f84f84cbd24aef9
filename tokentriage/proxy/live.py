"""Keeps a worker's copy of the keys, rules, upstreams, purges and prices fresh."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from cache_app.batching import Batcher
from cache_app.directory import Directory
from cache_app.exact.tombstones import Tombstones
from cache_app.keyspace import Keyspace
from cache_app.semantic.terms import Gate
from evidence_app.budgets import recorded_use
from evidence_app.calibration.gates import gates_in_force
from evidence_app.outcome import Kind
from pricing_app import snapshots
from pricing_app.cards import PriceList

POLL_SECONDS = 0.25
_VERSIONS = """
    SELECT config_version,
        (SELECT snapshot_id FROM pricing_app_activation ORDER BY id DESC LIMIT 1),
        (SELECT coalesce(max(id), 0) FROM cache_app_purge)
    FROM cache_app_installation
"""


class LiveConfig(Batcher[None, None]):
    """Asking it waits for a reading that began after the question. While Postgres is away, the last one holds."""

    name = "Postgres (configuration)"
    patience_seconds = 2.0

    directory: Directory
    prices: PriceList
    keys: Keyspace
    gates: dict[Kind, dict[tuple[int, int], Gate]]
    """The licences in force, by kind, and then by rule and project."""

    def __init__(self) -> None:
        self.tombstones = Tombstones()
        self.loaded = asyncio.Event()
        self.recorded_use: dict[str, int] = {}
        self._next_use_reading = 0.0
        self._version: int | None = None
        self._thread = ThreadPoolExecutor(1, "configuration")
        super().__init__()

    async def keep_polling(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self.tell(None)

    async def _connect(self) -> None:
        await self._exchange([])
        self.loaded.set()

    async def _exchange(self, questions: list[None]) -> list[None]:
        await self._loop.run_in_executor(self._thread, self._read)
        return questions

    async def _disconnect(self) -> None:
        self._thread.submit(lambda: connection.close())

    def _read(self) -> None:
        with connection.cursor() as cursor:
            cursor.execute(_VERSIONS)
            version, snapshot_id, last_purge = cursor.fetchone()
        self.prices = snapshots.load(snapshot_id)
        if last_purge > self.tombstones.latest:
            self.tombstones.refresh()
        if version != self._version:
            self.keys = Keyspace.load()
            directory = Directory.load()
            # Read first, so that no budget is in force before it is known what has been spent of it.
            self.recorded_use = recorded_use(directory.limits, time.time())
            gates = {kind: gates_in_force(kind) for kind in (Kind.SEMANTIC, Kind.NORMALIZED)}
            self.directory, self.gates = directory, gates
            self._version, self._next_use_reading = version, time.time() + 1
        if self.directory.limits and (now := time.time()) >= self._next_use_reading:
            self.recorded_use = recorded_use(self.directory.limits, now)
            self._next_use_reading = now + max(1, 50 * (time.time() - now))
