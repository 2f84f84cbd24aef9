"""The exact tier's step, and the query that every tier looks up."""

import time
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from cache_app.core.entry import Entry
from cache_app.exact.tier import Lease, Lookup, NullWaiter
from cache_app.rules.fingerprint import SAMPLED, Sharing, context_of, exact_key, sharing_of
from cache_app.rules.policy import ExactMode, SampledMode
from cache_app.upstream.target import Target
from evidence_app.core.outcome import Kind
from pricing_app.core.usage import Usage
from tokentriage.proxy.http.exchange import client_left
from tokentriage.proxy.request import ParsedRequest
from tokentriage.proxy.tiers.results import Hit, Miss, TierResult, WouldHit


class CacheQuery(Struct, frozen=True):
    """A request that may be answered from the cache."""

    request: ParsedRequest
    target: Target
    context: tuple[Any, ...]
    """The part of its keys that is not in its body."""
    sharing: Sharing
    wants_fresh_draw: bool
    """It is sampled, and its rule does not serve such repeats."""
    lease: Lease

    def entry(
        self,
        usage: Usage | None = None,
        duration_ms: int = 0,
        content_type: bytes = b"",
        body: bytes = b"",
        headers: Sequence[tuple[bytes, bytes]] = (),
    ) -> Entry:
        """This request's reply as an entry. With no body, it says whose the request is."""
        request, now, replayed = self.request, time.time(), self.request.route.host.replayed_headers
        asked, ttl_seconds = request.controls.ttl_seconds, request.policy.ttl_seconds
        return Entry(
            id=request.id,
            fingerprint=self.lease.fingerprint,
            project_id=request.caller.project_id,
            key_id=request.caller.key_id,
            endpoint=request.route.dialect.name,
            model=request.model,
            namespace=request.controls.namespace,
            tags=request.controls.tags,
            end_users=self.sharing.end_users,
            last_purge=self.lease.last_purge,
            created_at=now,
            expires_at=now + (ttl_seconds if asked is None else min(asked, ttl_seconds)),
            duration_ms=duration_ms or request.elapsed_ms(),
            usage=usage,
            content_type=content_type,
            body=body,
            headers=tuple([header for header in headers if header[0] in replayed]) if replayed else (),
        )


def query_for(request: ParsedRequest, target: Target) -> CacheQuery:
    policy, client, dialect = request.policy, request.client, request.route.dialect
    context = context_of(
        scope=policy.scope,
        project_id=request.caller.project_id,
        key_id=request.caller.key_id,
        namespace=request.controls.namespace,
        upstream=target.identity + request.own_account.identity,
        path=request.route.path,
        query=request.query,
        headers=client.headers,
        providers_headers=request.providers_headers,
    )
    sharing = sharing_of(dialect, request.fields, request.parameters)
    wants_fresh_draw = sharing.is_sampled and policy.sampled is SampledMode.SHADOW and not request.serves_similar()
    sole_users = sharing.sole_users(policy.share_across_users)
    key = exact_key(context, dialect, request.fields, sole_users)
    lease = Lease(request.worker.exact, request.id, key, client, request.controls.max_age_seconds, sole_users)
    return CacheQuery(request, target, context, sharing, wants_fresh_draw, lease)


async def look_up(query: CacheQuery, earlier: TierResult) -> TierResult:
    """Finds the request's own entry, waiting for an identical request in flight unless the match is only in shadow."""
    request, lease = query.request, query.lease
    if request.controls.no_cache or request.policy.exact is ExactMode.OFF:
        await lease.skip()
        return Miss(reason="no_cache" if request.controls.no_cache else "")
    found = await lease.look()
    if (found.entry or found.leader) and (request.policy.exact is ExactMode.SHADOW or query.wants_fresh_draw):
        return _in_shadow(query, found)
    if found.leader:
        found = await lease.follow(found)
        if request.client.has_left():
            raise client_left()
        # One that has waited most of a timeout is not made to wait another.
        upstreams = request.worker.upstreams
        if found.leader_timed_out and request.elapsed_ms() > upstreams.timeout_seconds * 1000 / 2:
            raise upstreams.failure(query.target, TimeoutError())
    if found.entry:
        return Hit(kind=Kind.EXACT, entry=found.entry)
    return Miss(reason="max_age") if lease.found_too_old else earlier


async def look_again(query: CacheQuery) -> TierResult:
    """Asks what became of the leader that a request in shadow would have waited for."""
    return _in_shadow(query, await query.lease.look())


async def await_leader(query: CacheQuery, leader: bytes) -> TierResult:
    """The same, but waits for the leader's end. The request's own reply has gone by now."""
    query.lease.waiter = NullWaiter()
    return _in_shadow(query, await query.lease.follow(Lookup(leader=leader)))


def _in_shadow(query: CacheQuery, found: Lookup) -> TierResult:
    if not (found.entry or found.leader):
        return Miss(reason="leader_not_stored")
    reason = SAMPLED if query.wants_fresh_draw else ""
    return WouldHit(kind=Kind.EXACT, entry=found.entry, leader=found.leader, reason=reason, stores=False)
