"""The whole story of a proxied request.

    authenticate -> parse, and choose the rule      ParsedRequest
                 -> ask each tier                   Hit | WouldHit | Miss | Bypass
                 -> replay, or reserve and forward  CallResult, from the first upstream of the chain that answers
                 -> build the row -> journal -> store the entry -> end the reply

Each authenticated request leaves exactly one row, from `_replay`, `_finish` or `_fail`, before its reply ends.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cache_app.core.entry import Entry, pack
from cache_app.limits.limiter import Reservation
from cache_app.providers.dialect import UncacheableReason
from cache_app.providers.errors import ProxyError
from cache_app.providers.provider import Provider
from cache_app.providers.stored_objects import Listing
from cache_app.rules.policy import ExactMode, Policy, SemanticMode
from cache_app.tenancy.provider_ids import Holding
from cache_app.upstream.client import TIMEOUT, Headers
from cache_app.upstream.target import Target
from evidence_app.core.ids import as_text
from evidence_app.core.outcome import Outcome, UsageSource, is_licensed
from tokentriage.proxy import failover, key_info, limits, listings, stored_objects
from tokentriage.proxy.forward import INTERNAL_ERROR, CallResult, error_code
from tokentriage.proxy.http.exchange import JSON, Client
from tokentriage.proxy.reporting import build_row, cache_headers, record, request_id_headers, sample, saving_headers
from tokentriage.proxy.request import ParsedRequest, authenticate, likely_route, parse
from tokentriage.proxy.tiers import embedding_inputs, exact, normalized, semantic, trial
from tokentriage.proxy.tiers.exact import CacheQuery
from tokentriage.proxy.tiers.results import Bypass, Hit, Miss, PartialHit, TierResult, WouldHit
from tokentriage.proxy.worker.resources import Worker

logger = logging.getLogger(__name__)

Tier = Callable[[CacheQuery, TierResult], Awaitable[TierResult]]

_FAILURES = (Exception, asyncio.CancelledError)
_MISS, _NO_CALL = Miss(), CallResult()
_REPLAY = CallResult(http_status=200, usage_source=UsageSource.REPLAY)
_UNBILLED = "forward_failed"
# Another try may well succeed after these, so a waiting request takes over. Otherwise each makes its own call.
_TRANSIENT = ("", UncacheableReason.ERROR, UncacheableReason.UNFINISHED, UncacheableReason.UNREADABLE, "purged")


class _Destination(NamedTuple):
    addressed: Target
    """The cache is this one's, whichever upstream answers."""
    chain: list[Target]
    held: dict[str, Holding]
    """The provider-side ids that the request names."""


async def run(worker: Worker | None, client: Client, dated: float | None = None) -> None:
    try:
        context = await authenticate(worker, client, dated)
    except ProxyError as error:
        return await _reply_with_error(client, likely_route(worker, client).provider, error, [])
    request = await parse(context)
    try:
        if request.failure:
            raise request.failure
        if request.route.dialect is key_info.ENDPOINT:
            return await _describe_key(request)
        destination, reason = await _admit(request), _reason_to_bypass(request)
        query = None if reason else exact.query_for(request, destination.addressed)
    except _FAILURES as failure:
        return await _fail(request, Bypass(), _NO_CALL, failure)
    if not query:
        return await _forward(request, destination, None, Bypass(reason=reason))
    with query.lease:
        result: TierResult = _MISS
        try:
            for tier in _tiers(request.policy):
                if isinstance(result := await tier(query, result), Hit):
                    break
        except _FAILURES as failure:
            return await _fail(request, result, _NO_CALL, failure)
        if isinstance(result, Hit):
            return await _replay(query, result)
        return await _forward(request, destination, query, result)


async def _admit(request: ParsedRequest) -> _Destination:
    """Finds the upstreams, and makes the checks that hold for hits too."""
    caller, cacheability, name = request.caller, request.cacheability, request.route.upstream
    if caller.allowed_upstreams:
        limits.check_upstream(request, name)
    if not (target := request.worker.config.directory.targets.get(name)):
        raise ProxyError(404, "unknown_upstream", f"The upstream '{name}' has just been removed.")
    if caller.limits or caller.allowed_models:
        await limits.admit_request(request)
    held = await stored_objects.admit(request) if cacheability.provider_ids or cacheability.state else {}
    return _Destination(target, failover.chain_for(request, target, held), held)


def _reason_to_bypass(request: ParsedRequest) -> str:
    if request.route.dialect.always_bypasses:
        return request.route.dialect.always_bypasses
    if request.controls.no_store:
        return "no_store"
    if request.cacheability.bypass:
        return request.cacheability.bypass
    return "exact_off" if request.policy.exact is ExactMode.OFF and not request.serves_similar() else ""


def _tiers(policy: Policy) -> list[Tier]:
    """The tiers that a rule uses, from the surest kind of match to the least sure."""
    tiers: list[Tier] = [exact.look_up]
    if policy.normalizes:
        tiers.append(normalized.look_up)
    if policy.trial_ttl_seconds or policy.trial_scope:
        tiers.append(trial.look_up)
    if policy.semantic is not SemanticMode.OFF:
        tiers.append(semantic.look_up)
    if policy.split_embeddings and policy.exact is ExactMode.SERVE:
        tiers.append(embedding_inputs.look_up)
    return tiers


def _as_sent(request: ParsedRequest, result: TierResult) -> ParsedRequest:
    """The request as it goes upstream: an embedding batch goes without its cached inputs."""
    if not result.batch or len(result.batch.missing) == len(result.batch.keys):
        return request
    fields = request.fields | {"input": result.batch.missing}
    return replace(request, fields=fields, body=msgspec.json.encode(fields))


async def _replay(query: CacheQuery, hit: Hit) -> None:
    request, is_whole = query.request, not isinstance(hit, PartialHit)
    query.lease.release(unshared=is_whole)  # An entry found under another key is never copied to this one.
    record(request, row := build_row(request, hit, _REPLAY))
    headers = [*cache_headers(request, hit), (b"content-type", hit.entry.content_type), *request_id_headers(request)]
    headers += hit.entry.headers
    if is_whole and row.source_usage:
        headers += saving_headers(row.source_usage, request.prices, is_licensed(hit.kind, hit.licence_id))
    await request.client.reply(200, headers, hit.entry.body)
    if is_whole:
        sample(query, row, _REPLAY)


async def _forward(
    request: ParsedRequest, destination: _Destination, query: CacheQuery | None, result: TierResult
) -> None:
    sent, chain = _as_sent(request, result), destination.chain
    try:
        reservation = await limits.reserve_call(sent, chain[0]) if request.caller.limits else None
    except _FAILURES as failure:
        return await _fail(request, result, _NO_CALL, failure)
    with reservation or nullcontext():
        on_job = partial(stored_objects.note_reply, request, destination.held, result) if request.starts_job else None
        try:
            call = await failover.call(sent, chain, result, keeps_stream=query is not None, on_job=on_job)
        except _FAILURES as failure:  # Between two attempts.
            call = CallResult(failure=failure)
        return await _finish(request, destination, query, result, call, reservation)


async def _finish(
    request: ParsedRequest,
    destination: _Destination,
    query: CacheQuery | None,
    result: TierResult,
    call: CallResult,
    held: Reservation | None,
) -> None:
    """Records a forwarded request, stores its entry, and only then ends its reply."""
    entry, not_stored, dialect = None, "", request.route.dialect
    try:
        if call.failure:
            raise call.failure
        if call.reply.issued:
            await stored_objects.note_reply(
                request, destination.held, result, call, query.lease.fingerprint if query else b""
            )
        if isinstance(dialect, Listing):
            call = await listings.own_page(request, dialect, call)
        if dialect.makes_objects:
            call = stored_objects.with_own_addresses(request, call)
        if query:
            if result.batch or isinstance(result, WouldHit):
                result = await _after_call(query, result, call)
            if result.stores:
                result, entry, not_stored = await _prepare_entry(query, result, call)
    except _FAILURES as failure:
        if query:
            query.lease.release(timed_out=call.error == TIMEOUT)
        await _fail(request, result, call, failure, held)
        return

    row = build_row(request, result, call, not_stored, limits.settle(request, held, call) if held else ())
    if query:
        await _record_and_store(query, result, call, row, entry)
    else:
        record(request, row)

    if call.ending is not None:
        if not request.client.has_started:
            await request.client.start(call.http_status, call.headers + cache_headers(request, result))
        if not call.is_cut_off:
            await request.client.end(call.ending)
    else:
        headers = call.headers + cache_headers(request, result)
        if call.reply.usage and (cached_tokens := call.reply.usage.tokens.cache_read):
            headers.append((b"x-tt-provider-cached-tokens", b"%d" % cached_tokens))
        body = result.entry.body if isinstance(result, PartialHit) else call.body
        await request.client.reply(call.http_status, headers, body)

    if query and isinstance(result, WouldHit) and result.leader:
        row = await _revise_when_leader_ends(query, result.leader, call, row)
    if query and result.reason != _UNBILLED and not isinstance(result, PartialHit):
        sample(query, row, call)


async def _after_call(query: CacheQuery, result: TierResult, call: CallResult) -> TierResult:
    """Brings the tiers' result up to date with the call."""
    if result.batch and call.http_status < 300 and call.ending is None:
        result = await embedding_inputs.complete(query, result, result.batch, call.reply, call.body)
    result = _unless_unbilled(result, call)
    return await exact.look_again(query) if isinstance(result, WouldHit) and result.leader else result


def _unless_unbilled(result: TierResult, call: CallResult) -> TierResult:
    """A would-hit whose call was not billed would have saved nothing, and its retry will be counted."""
    if isinstance(result, WouldHit) and call.usage_source is UsageSource.NONE:
        return Miss(reason=_UNBILLED, stores=False, semantic_note=result.semantic_note, embed_usage=result.embed_usage)
    return result


async def _prepare_entry(
    query: CacheQuery, result: TierResult, call: CallResult, duration_ms: int = 0
) -> tuple[TierResult, Entry, str]:
    """Makes the entry, and tells the other tiers of it. Returns the result, the entry and any reason not to store."""
    entry = query.entry(call.reported_usage, duration_ms, call.content_type, call.body, call.headers)
    if not_stored := _reason_not_to_store(query, call, entry):
        return result, entry, not_stored
    if result.probe and result.probe.is_served and call.reply.text:
        result = await semantic.remember(query, result, result.probe, entry, call.reply.text)
    if result.alias:
        entry = await normalized.remember(query, result.alias, entry, call.reply.output_text)
    if result.trial_key:
        await trial.remember(query, result.trial_key, entry)
    return result, entry, ""


def _reason_not_to_store(query: CacheQuery, call: CallResult, entry: Entry) -> str:
    if call.reply.flaw:
        return call.reply.flaw
    if call.http_status != 200:
        return UncacheableReason.UNFINISHED
    if len(entry.body) > query.request.worker.max_entry_bytes:
        return UncacheableReason.TOO_LARGE
    if query.request.controls.ttl_seconds == 0:
        return "zero_ttl"
    return "purged" if query.lease.is_purged(entry) else ""


async def _record_and_store(
    query: CacheQuery, result: TierResult, call: CallResult, row: Outcome, entry: Entry | None
) -> None:
    probe = result.probe
    if entry and not row.not_stored:
        record(query.request, row, packed := pack(entry))
        await query.lease.store(entry, packed, confirm=bool(result.alias or (probe and probe.is_served)))
    else:
        record(query.request, row)
        query.lease.release(unshared=row.not_stored not in _TRANSIENT, timed_out=row.error == TIMEOUT)
    # A call that was not billed would have saved nothing.
    if entry and probe and not probe.is_served and row.usage_source is not UsageSource.NONE:
        semantic.observe(query, probe, entry, "" if row.not_stored else call.reply.text, row)


async def _revise_when_leader_ends(query: CacheQuery, leader: bytes, call: CallResult, first: Outcome) -> Outcome:
    """Revises the row of a duplicate in shadow that ended before the call that it would have waited for."""
    result, entry, not_stored = await exact.await_leader(query, leader), None, ""
    if result.stores:
        result, entry, not_stored = await _prepare_entry(query, result, call, first.duration_ms)
    row = build_row(query.request, result, call, not_stored, first.tallies)
    row = replace(row, duration_ms=first.duration_ms, revision=first.revision + 1)
    await _record_and_store(query, result, call, row, entry)
    return row


async def _describe_key(request: ParsedRequest) -> None:
    body, result = await key_info.describe(request.worker, request.caller), Bypass(reason="key_info")
    record(request, build_row(request, result, CallResult(http_status=200)))
    await request.client.reply(200, [JSON, *cache_headers(request, result)], body)


async def _fail(
    request: ParsedRequest,
    result: TierResult,
    call: CallResult,
    failure: BaseException,
    reservation: Reservation | None = None,
) -> None:
    """Records a request that was refused, failed, or was cut off by a shutdown, and tells its caller if it can."""
    client, code, error = request.client, error_code(failure), None
    if isinstance(failure, ProxyError):
        error = failure
    elif code == INTERNAL_ERROR:
        logger.error("A request failed", exc_info=failure, extra={"request_id": as_text(request.id)})
        error = ProxyError(500, code, "TokenTriage failed; its log says why.", retry=True)
    result = _unless_unbilled(result, call)
    if error and isinstance(result, Bypass) and not result.reason:
        result = Bypass(reason=code)
    call = replace(call, error=code, http_status=error.status if error and not client.has_started else call.http_status)
    tallies = limits.settle(request, reservation, call) if reservation else ()
    record(request, build_row(request, result, call, tallies=tallies))
    if not error:
        raise failure
    failure.__traceback__ = None  # Its frames hold it in turn, and that cycle would keep the body in memory.
    if not client.has_started:
        headers = cache_headers(request, replace(result, reason=result.reason or code)) + request_id_headers(request)
        await _reply_with_error(client, request.route.provider, error, headers, as_text(request.id))


async def _reply_with_error(
    client: Client, provider: Provider, error: ProxyError, headers: Headers, request_id: str | None = None
) -> None:
    own = [JSON, (b"x-should-retry", b"true" if error.retry else b"false"), *provider.error_headers(error)]
    if error.retry_after:
        own.append((b"retry-after", b"%d" % error.retry_after))
    await client.reply(error.status, own + headers, provider.error_body(error, request_id))
