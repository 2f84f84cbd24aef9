"""The long-lived parts of one web worker."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from django.conf import settings

from cache_app.exact.aliases import Aliases
from cache_app.exact.large import LargeEntries
from cache_app.exact.reader import EntryReader
from cache_app.exact.tier import ExactTier
from cache_app.limits.limiter import Limiter
from cache_app.providers.anthropic.cache_control import Recurrence
from cache_app.storage.pipelined import PipelinedRedis
from cache_app.storage.postgres import PipelinedPostgres
from cache_app.tenancy.provider_ids import ProviderIds
from cache_app.upstream.client import UpstreamClient
from cache_app.upstream.resting import Rests
from evidence_app.journal.writer import InFlight, Journal
from evidence_app.ledger.tally_store import TallyStore
from evidence_app.opportunities.sampler import Sampler
from tokentriage.matcher.client import MatcherClient
from tokentriage.proxy.http.exchange import BodyRoom
from tokentriage.proxy.worker.config import LiveConfig
from tokentriage.proxy.worker.heartbeat import Heartbeat


@dataclass(frozen=True, slots=True, kw_only=True)
class Worker:
    config: LiveConfig
    redis: PipelinedRedis
    postgres: PipelinedPostgres
    journal: Journal
    in_flight: InFlight
    upstreams: UpstreamClient
    rests: Rests
    exact: ExactTier
    provider_ids: ProviderIds
    matcher: MatcherClient
    limiter: Limiter
    aliases: Aliases
    prefixes: Recurrence
    sampler: Sampler | None
    via: str
    """Sent upstream, so that a request that comes back to this installation is recognised."""
    logs_every_request: bool
    body_room: BodyRoom
    max_body_bytes: int
    upload_room: BodyRoom
    max_upload_bytes: int
    max_entry_bytes: int


@asynccontextmanager
async def running_worker(
    port: int, local_workers: int = 1, on_waiting: Callable[[], None] = lambda: None
) -> AsyncIterator[Worker]:
    """Starts a worker's parts. It waits for Postgres, which has the keys, and calls `on_waiting` if that is away."""
    environment = settings.ENVIRONMENT
    async with AsyncExitStack() as stack:
        config, redis, postgres = (
            LiveConfig(),
            PipelinedRedis(settings.REDIS_URL),
            PipelinedPostgres(settings.DATABASE_URL),
        )
        reader, tallies = EntryReader(postgres), TallyStore(settings.DATABASE_URL)
        large_clients = PipelinedRedis(settings.REDIS_URL), PipelinedPostgres(settings.DATABASE_URL)
        upstreams = UpstreamClient(environment.upstream_timeout_seconds)
        clients = (config, redis, postgres, tallies, *large_clients)
        for part in (*clients, upstreams):
            stack.push_async_callback(part.close)
        await config.started()
        if not config.loaded.is_set():
            on_waiting()
        await config.loaded.wait()
        await asyncio.wait([asyncio.create_task(client.started()) for client in clients], timeout=1)
        journal = Journal(settings.DATA_FOLDER.journal, config.keys.installation)
        stack.callback(journal.close)
        in_flight = InFlight(settings.DATA_FOLDER.journal, config.keys.installation)
        stack.callback(in_flight.close)
        exact = ExactTier(
            redis,
            reader,
            LargeEntries(*large_clients, config.keys),
            config.keys,
            config.tombstones,
            partial(config.execute, None),
        )
        matcher = MatcherClient(settings.DATA_FOLDER.socket("matcher", port), settings.EMBEDDER)
        heartbeat = Heartbeat(redis, config.keys, journal, local_workers)
        limiter = Limiter(redis, tallies, config.keys, lambda: heartbeat.workers)
        for task in (
            *(journal.keep_sealing, in_flight.keep_current, heartbeat.keep_beating, limiter.keep_publishing),
            *(partial(config.keep_polling, postgres), exact.keep_renewing_leases, reader.keep_listening),
            matcher.keep_connected,
        ):
            stack.callback(asyncio.create_task(task()).cancel)
        yield Worker(
            config=config,
            redis=redis,
            postgres=postgres,
            journal=journal,
            in_flight=in_flight,
            upstreams=upstreams,
            rests=Rests(redis, config.keys),
            exact=exact,
            provider_ids=ProviderIds(redis, postgres, config.keys),
            matcher=matcher,
            limiter=limiter,
            aliases=Aliases(redis, config.keys),
            prefixes=Recurrence(),
            sampler=Sampler() if environment.sampling == "on" else None,
            logs_every_request=environment.log_requests == "all",
            via=f"1.1 tokentriage-{config.keys.installation}",
            body_room=BodyRoom(int(environment.max_in_flight_mb * 2**20)),
            max_body_bytes=int(environment.max_body_mb * 2**20),
            upload_room=BodyRoom(int(8 * environment.max_upload_mb * 2**20)),  # Large bodies may fill half.
            max_upload_bytes=int(environment.max_upload_mb * 2**20),
            max_entry_bytes=int(environment.max_entry_mb * 2**20),
        )
