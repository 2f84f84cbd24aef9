"""Reports what became of a request: to the ledger as a row, to the caller as headers, and to the sample."""

import logging
import time
from functools import lru_cache

import msgspec

from cache_app.core.entry import MAX_ANSWER_CHARACTERS
from cache_app.rules.fingerprint import fingerprint, rescoped
from cache_app.rules.policy import Scope
from cache_app.upstream.client import Headers
from evidence_app.core.figures import NOT_LICENSED, saving_basis
from evidence_app.core.ids import as_text, timestamp_of
from evidence_app.core.outcome import Kind, Outcome, Status, UsageSource
from evidence_app.journal.segments import Record
from evidence_app.journal.writer import frame
from evidence_app.opportunities.replay import MAX_TEXT_BYTES, Event, Text
from evidence_app.opportunities.sample_store import Sampled
from evidence_app.opportunities.sampler import draw_of
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import digits
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Usage
from tokentriage.proxy.forward import CallResult
from tokentriage.proxy.request import ParsedRequest
from tokentriage.proxy.tiers.exact import CacheQuery
from tokentriage.proxy.tiers.results import Match, TierResult

logger = logging.getLogger(__name__)

_LOGGED = ("project_id", "key_id", "endpoint", "upstream", "status", "http_status", "error", "duration_ms")
_encode = msgspec.msgpack.Encoder().encode


def build_row(
    request: ParsedRequest,
    result: TierResult,
    call: CallResult,
    not_stored: str = "",
    tallies: tuple[tuple[str, str, int], ...] = (),
) -> Outcome:
    route, controls = request.route, request.controls
    row = Outcome(
        id=request.id,
        project_id=request.caller.project_id,
        key_id=request.caller.key_id,
        snapshot_id=request.prices.snapshot_id,
        endpoint=route.dialect.name,
        upstream=call.target.name if call.target else route.label,
        rule_id=request.policy.rule_id,
        model=request.model,
        stream=bool(request.parameters.stream),
        namespace=controls.namespace,
        tags=controls.tags,
        status=result.status,
        reason=result.reason,
        not_stored=not_stored,
        http_status=call.http_status,
        error=call.error,
        duration_ms=request.elapsed_ms(),
        provider_request_id=call.provider_request_id,
        usage_source=call.usage_source,
        usage=call.usage,
        embed_usage=result.embed_usage,
        semantic_note=result.semantic_note,
        tallies=tallies,
        first_byte_ms=call.first_byte_ms,
        failed_attempts=call.failed_attempts,
    )
    if isinstance(result, Match):
        row.kind, row.similarity, row.licence_id = result.kind, result.similarity, result.licence_id
        row.source_request = result.leader
        if result.entry:
            row.set_source(result.entry, request.prices)
    return row


def record(request: ParsedRequest, row: Outcome, packed_entry: bytes = b"") -> None:
    """Appends the row, and any new entry, to the journal in one write."""
    worker, frames = request.worker, frame(Record.OUTCOME, _encode(row))
    # On a full disk, records wait in memory. That room is kept for rows.
    if packed_entry and not worker.journal.failure:
        frames += frame(Record.ENTRY, packed_entry)
    worker.journal.append(frames)
    worker.in_flight.end(row)
    if (row.error or worker.logs_every_request) and not row.revision:
        fields = {name: getattr(row, name) for name in _LOGGED} | {"request_id": as_text(row.id)}
        logger.log(logging.WARNING if row.error else logging.INFO, "request", extra=fields)


def cache_headers(request: ParsedRequest, result: TierResult) -> Headers:
    headers = [(b"x-tt-request-id", as_text(request.id).encode()), (b"x-tt-cache-status", result.status.encode())]
    if result.reason:
        headers.append((b"x-tt-cache-reason", result.reason.encode()))
    if isinstance(result, Match):
        age = max(time.time() - result.entry.created_at, 0) if result.entry else 0
        headers += [
            (b"x-tt-cache-kind", result.kind.encode()),
            (b"x-tt-cache-similarity", b"%.4f" % (result.similarity or 1)),
            (b"age", b"%d" % age),
        ]
    return headers


def request_id_headers(request: ParsedRequest) -> Headers:
    """For a reply that no provider made: our id, where the caller's SDK looks for the provider's."""
    text, name = as_text(request.id).encode(), request.route.provider.request_id_header
    return [(b"x-request-id", text)] if name == b"x-request-id" else [(b"x-request-id", text), (name, text)]


@lru_cache(maxsize=4096)
def saving_headers(usage: Usage, prices: PriceList, is_licensed: bool) -> tuple[tuple[bytes, bytes], ...]:
    cost = price(usage, prices)
    if not isinstance(cost, Priced):
        return ()
    basis = saving_basis(cost, prices.name, "" if is_licensed else NOT_LICENSED)
    return (b"x-tt-saved-usd", digits(cost.usd).encode()), (b"x-tt-saved-basis", basis.encode())


def sample(query: CacheQuery, row: Outcome, call: CallResult) -> None:
    """Puts a bounded share of cacheable requests in the journal, for the search for opportunities."""
    request, dialect, sampler = query.request, query.request.route.dialect, query.request.worker.sampler
    if not sampler or request.controls.no_cache or request.worker.journal.failure:
        return
    is_repeat = row.status is Status.HIT and row.kind is Kind.EXACT
    if is_repeat and not sampler.wants_hit(query.lease.fingerprint, request.started_at, request.policy.ttl_seconds):
        return
    has_text = not (is_repeat or request.upload) and len(request.body) <= MAX_TEXT_BYTES
    draw = draw_of(request.fields)
    if not (rate := sampler.admit(row.project_id, draw, len(request.body) if has_text else 0, request.started_at)):
        return
    context, at = rescoped(query.context, Scope.PROJECT, 0), timestamp_of(row.id)
    event = Event(
        at=at,
        ended_at=at + row.duration_ms / 1000,
        caller=row.key_id,
        request=fingerprint(context, dialect, request.fields)[:16],
        usage=row.source_usage if row.status is Status.HIT else call.reported_usage,
        is_storable=not (row.error or row.not_stored),
        is_billed=row.usage_source is not UsageSource.NONE,
        max_ttl_seconds=request.controls.ttl_seconds,
        sharing=query.sharing,
    )
    if has_text:
        setting, output_text = fingerprint(context, dialect, {})[:16], call.reply.output_text[:MAX_ANSWER_CHARACTERS]
        event.text = Text(
            dialect.path, setting, query.sharing.end_users, request.body, output_text, draw, request.route.model
        )
    asker = query.entry(call.reported_usage, row.duration_ms)
    request.worker.journal.append(frame(Record.SAMPLE, _encode(Sampled(asker, event, draw, rate))))
