"""Chooses the upstreams that may answer a request, and tries them in turn until one does."""

from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from cache_app.providers.cacheability import Bypass
from cache_app.providers.errors import ProxyError
from cache_app.tenancy.provider_ids import Holding
from cache_app.upstream.client import NO_CREDENTIALS, UNREACHABLE
from cache_app.upstream.target import Target
from evidence_app.core.outcome import Tried, UsageSource, is_upstreams_fault
from tokentriage.proxy import limits
from tokentriage.proxy.forward import Attempt, CallResult
from tokentriage.proxy.reporting import build_row, cache_headers
from tokentriage.proxy.request import ParsedRequest
from tokentriage.proxy.tiers.results import TierResult

_NO_REPLY = (UNREACHABLE, NO_CREDENTIALS)


def chain_for(request: ParsedRequest, addressed: Target, held: dict[str, Holding]) -> list[Target]:
    """The upstreams to try, in their configured order. There is at least one."""
    if request.own_account.credential:  # It is for that provider, and goes to no other.
        return [addressed]
    chain = [addressed]
    if addressed.fallbacks:
        others = filter(None, map(request.worker.config.directory.targets.get, addressed.fallbacks))
        chain += [other for other in others if other.api is addressed.api]
        cacheability = request.cacheability
        if (
            cacheability.bypass is Bypass.SERVER_STATE
            or cacheability.state
            or held
            or request.route.dialect.makes_objects
        ):
            places = {holding.upstream_id for holding in held.values()}
            chain = [next((target for target in chain if target.id in places), addressed)]
            limits.check_upstream(request, chain[0].name)
        chain = [target for target in chain if request.caller.may_call(target.name)]
    if usable := [target for target in chain if not target.problem]:
        return usable
    raise ProxyError(503, "upstream_not_configured", chain[0].problem)


async def call(
    request: ParsedRequest,
    chain: list[Target],
    result: TierResult,
    *,
    keeps_stream: bool,
    on_job: Callable[[CallResult], Awaitable[object]] | None,
) -> CallResult:
    """Returns the first call that did not fail, or that cannot be made again, or else the last."""
    worker, failed = request.worker, tuple[Tried, ...]()
    if has_choice := len(chain) > 1:
        chain = await worker.rests.in_order(chain, request.model)
    for target in chain:
        attempt = Attempt(request, target, has_fallback=target is not chain[-1])
        if request.route.dialect.is_billed:
            sent = CallResult(target=target, usage_source=UsageSource.MISSING, failed_attempts=failed)
            worker.in_flight.begin(build_row(request, result, sent), attempt.estimate)
        made = await attempt.run(partial(cache_headers, request, result), keeps_stream=keeps_stream, on_job=on_job)
        if not (has_choice and is_upstreams_fault(made.http_status, made.error)):
            break
        await worker.rests.begin(target, "" if made.error in _NO_REPLY else request.model, made.rest_seconds)
        # A call that may have been billed is not paid for twice.
        if target is chain[-1] or request.client.has_started or made.usage_source is not UsageSource.NONE:
            break
        failed += (Tried(target.name, made.http_status, made.error, made.first_byte_ms or 0),)
    return replace(made, failed_attempts=failed) if failed else made
