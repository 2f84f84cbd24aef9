"""The long-lived parts of one web worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from django.conf import settings

from cache_app.advances import Advances
from cache_app.counters import Counters
from cache_app.exact.pointers import Pointers
from cache_app.exact.recorded import Recorded
from cache_app.exact.tier import ExactTier
from cache_app.ownership import Ownership
from cache_app.pipes import PostgresPipe, RedisPipe
from cache_app.providers.cache_marks import Recurrence
from cache_app.providers.upstream import UpstreamClient
from evidence_app.journal import Journal
from evidence_app.opportunities.sampler import Sampler
from tokentriage.matcher.link import MatcherLink
from tokentriage.proxy.live import LiveConfig
from tokentriage.proxy.presence import Presence


@dataclass(frozen=True, slots=True, kw_only=True)
class Worker:
    config: LiveConfig
    redis: RedisPipe
    postgres: PostgresPipe
    journal: Journal
    upstreams: UpstreamClient
    exact: ExactTier
    ownership: Ownership
    matcher: MatcherLink
    advances: Advances
    pointers: Pointers
    prefixes: Recurrence
    sampler: Sampler | None
    via: str
    """Sent upstream, so that a request that comes back to this installation is recognised."""
    logs_every_request: bool
    max_body_bytes: int
    max_entry_bytes: int


@asynccontextmanager
async def running_worker(port: int, local_workers: int = 1) -> AsyncIterator[Worker]:
    environment = settings.ENVIRONMENT
    async with AsyncExitStack() as stack:
        journal = Journal(settings.DATA_FOLDER.journal)
        stack.callback(journal.close)
        config, redis, postgres = LiveConfig(), RedisPipe(settings.REDIS_URL), PostgresPipe(settings.DATABASE_URL)
        recorded, upstreams = Recorded(postgres), UpstreamClient(environment.upstream_timeout_seconds)
        for part in (config, redis, postgres, upstreams):
            stack.push_async_callback(part.close)
        await config.loaded.wait()
        await asyncio.wait([asyncio.create_task(pipe.started()) for pipe in (config, redis, postgres)], timeout=1)
        exact = ExactTier(redis, recorded, config.keys, config.tombstones, partial(config.ask, None))
        matcher = MatcherLink(settings.DATA_FOLDER.socket("matcher", port), settings.EMBEDDER)
        presence = Presence(redis, config.keys, journal, local_workers)
        for chore in (
            *(journal.keep_sealing, partial(config.keep_polling, postgres), presence.keep_beating),
            *(exact.renew_leases, recorded.keep_reading, matcher.keep_connected),
        ):
            stack.callback(asyncio.create_task(chore()).cancel)
        counters = Counters(redis, config.keys, lambda name: config.recorded_use.get(name, 0), lambda: presence.workers)
        advances = Advances(counters)
        stack.callback(advances.give_back_all)
        yield Worker(
            config=config,
            redis=redis,
            postgres=postgres,
            journal=journal,
            upstreams=upstreams,
            exact=exact,
            ownership=Ownership(redis, postgres, config.keys),
            matcher=matcher,
            advances=advances,
            pointers=Pointers(redis, config.keys),
            prefixes=Recurrence(),
            sampler=Sampler() if environment.sampling == "on" else None,
            logs_every_request=environment.log_requests == "all",
            via=f"1.1 tokentriage-{config.keys.installation}",
            max_body_bytes=int(environment.max_body_mb * 2**20),
            max_entry_bytes=int(environment.max_entry_mb * 2**20),
        )
