"""The long-lived parts of one web worker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from django.conf import settings

from cache_app.exact.tier import ExactTier
from cache_app.ownership import Ownership
from cache_app.pipes import PostgresPipe, RedisPipe
from cache_app.providers.upstream import UpstreamClient
from evidence_app.journal import Journal
from tokentriage.matcher.link import MatcherLink
from tokentriage.proxy.live import LiveConfig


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
    via: str
    """Sent upstream, so that a request that comes back to this installation is recognised."""
    max_body_bytes: int
    max_entry_bytes: int


@asynccontextmanager
async def running_worker(port: int) -> AsyncIterator[Worker]:
    environment = settings.ENVIRONMENT
    async with AsyncExitStack() as stack:
        journal = Journal(settings.DATA_FOLDER.journal)
        stack.callback(journal.close)
        config, redis, postgres = LiveConfig(), RedisPipe(settings.REDIS_URL), PostgresPipe(settings.DATABASE_URL)
        upstreams = UpstreamClient(environment.upstream_timeout_seconds)
        for part in (config, redis, postgres, upstreams):
            stack.push_async_callback(part.close)
        await config.loaded.wait()
        await asyncio.wait([asyncio.create_task(pipe.started()) for pipe in (config, redis, postgres)], timeout=1)
        exact = ExactTier(redis, postgres, config.keys, config.tombstones, partial(config.ask, None))
        matcher = MatcherLink(settings.DATA_FOLDER.socket("matcher", port), settings.EMBEDDER)
        for chore in (journal.keep_sealing(), config.keep_polling(), exact.renew_leases(), matcher.keep_connected()):
            stack.callback(asyncio.create_task(chore).cancel)
        yield Worker(
            config=config,
            redis=redis,
            postgres=postgres,
            journal=journal,
            upstreams=upstreams,
            exact=exact,
            ownership=Ownership(redis, postgres, config.keys),
            matcher=matcher,
            via=f"1.1 tokentriage-{config.keys.installation}",
            max_body_bytes=int(environment.max_body_mb * 2**20),
            max_entry_bytes=int(environment.max_entry_mb * 2**20),
        )
