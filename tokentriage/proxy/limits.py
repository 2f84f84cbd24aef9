"""Whether a caller may make this call: its key's models, its rate limits and its budgets."""

import math
import time
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from cache_app.limits.counters import RateCounter
from cache_app.limits.limit import Limit, Measure, dollars, nanodollars
from cache_app.limits.limiter import LimitRefusal, RefusalCause, Reservation
from cache_app.providers.cacheability import Bypass, Workload
from cache_app.providers.errors import ProxyError
from cache_app.providers.stored_objects import NewBatch
from cache_app.storage.pipelined import Script, UnavailableError
from cache_app.upstream.target import Target
from evidence_app.ledger.budget_spend import budget_charge
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import display
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BATCH, Tariff, Tokens, Usage
from tokentriage.proxy.forward import CallResult
from tokentriage.proxy.request import ParsedRequest

_UNSEEN_INPUT = (Bypass.SERVER_STATE, Bypass.SERVER_TOOL, Bypass.REMOTE_CONTENT)
_UNSEEN_INPUT_TOKENS = 100_000
_UNLISTED_OUTPUT_TOKENS = 32_000
_MAX_OUTPUT_TOKENS = 10**9
_JOB_HOLD_SECONDS = 26 * 3600
"""A batch has a day to run. If its end is never seen, its hold lapses."""
_HOLD = Script(
    1,
    """
    redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, ARGV[1])
    redis.call('ZADD', KEYS[1], ARGV[1] + ARGV[2], ARGV[3])
    redis.call('EXPIRE', KEYS[1], ARGV[2])
    """,
)


async def admit_request(request: ParsedRequest) -> None:
    """Checks the key's models, and counts the request against its limits on requests."""
    caller, others = request.caller, request.cacheability.models
    if caller.allowed_models:
        check_models(request, [request.model, *others] if request.route.dialect.names_model else others)
    if amounts := [(limit, 1) for limit in caller.limits if limit.measure is Measure.REQUESTS]:
        _granted(await request.worker.limiter.reserve(amounts, request.started_at))


def check_upstream(request: ParsedRequest, name: str) -> None:
    if not request.caller.may_call(name):
        message = (
            f"This key may not use the upstream '{name}'. It may use: {', '.join(request.caller.allowed_upstreams)}."
        )
        raise ProxyError(403, "upstream_not_allowed", message)


def check_models(request: ParsedRequest, models: list[str]) -> None:
    for name in models:
        if not request.caller.may_use(name):
            problem = f"This key may not use '{name[:100]}'" if name else "This key must name a model"
            message = f"{problem}. It may use: {', '.join(request.caller.allowed_models)}."
            raise ProxyError(403, "model_not_allowed", message)


async def reserve_call(request: ParsedRequest, target: Target) -> Reservation:
    """Reserves tokens and dollars for a call that the provider will bill."""
    limits = [limit for limit in request.caller.limits if limit.enforce and limit.measure is not Measure.REQUESTS]
    if not (limits and request.route.dialect.is_billed):
        return Reservation(request.worker.limiter, [])
    tokens, cost, wanted = request.route.dialect.estimate_input(request.fields), 0, []
    for limit in limits:
        if limit.measure is Measure.NANODOLLARS:
            cost = cost or _ample_cost(request, target, tokens)
        wanted.append((limit, tokens if limit.measure is Measure.TOKENS else cost))
    reservation = _granted(await request.worker.limiter.reserve(wanted, request.started_at))
    if request.starts_job:
        try:
            await _check_beside_jobs(request)
        except BaseException:
            reservation.settle({})
            raise
    return reservation


async def hold_for_job(request: ParsedRequest, target: Target) -> tuple[tuple[bytes, bytes], ...]:
    """Holds a job's ample cost until it is metered. Only other jobs are refused for it, since that may take a day."""
    if not (budgets := budgets_of(request)):
        return ()
    cost = _ample_cost(request, target, request.route.dialect.estimate_input(request.fields))
    holds = tuple((_holds_key(request, budget), b"%d:%b" % (cost, request.id)) for budget in budgets)
    with suppress(UnavailableError):
        for key, member in holds:
            await request.worker.redis.execute(_HOLD(key, int(request.started_at), _JOB_HOLD_SECONDS, member))
    return holds


async def _check_beside_jobs(request: ParsedRequest) -> None:
    worker = request.worker
    for budget in budgets_of(request):
        holds = None
        with suppress(UnavailableError):
            holds = await worker.redis.execute(
                (b"ZRANGEBYSCORE", _holds_key(request, budget), int(time.time()), b"+inf")
            )
        held = sum(int(member.partition(b":")[0]) for member in holds or ())
        if held and (left := budget.ceiling - await worker.limiter.used(budget)) <= held:
            raise _reserved(budget, left, "batches and background responses that have yet to end", retry_after=60)


def budgets_of(request: ParsedRequest) -> list[Limit]:
    return [limit for limit in request.caller.limits if limit.enforce and limit.measure is Measure.NANODOLLARS]


def _holds_key(request: ParsedRequest, budget: Limit) -> bytes:
    """Of the budget's present day or month, in which a job's rows are dated."""
    return request.worker.config.keys.job_holds + budget.counter(request.started_at).encode()


def settle(request: ParsedRequest, reservation: Reservation, call: CallResult) -> tuple[tuple[str, str, int], ...]:
    """Charges the limits exactly what the row will say, and returns the tallies for that row."""
    if not (usage := call.usage):
        return reservation.settle({})
    tokens, cost = usage.tokens.prompt + usage.tokens.completion, _charge(usage, request.prices)
    return reservation.settle({Measure.TOKENS: tokens, Measure.NANODOLLARS: cost})


def _charge(usage: Usage, prices: PriceList) -> int:
    return nanodollars(budget_charge(usage, prices))


_ample_charge = lru_cache(maxsize=1024)(_charge)


def _ample_cost(request: ParsedRequest, target: Target, input_tokens: int) -> int:
    """What the call is unlikely to exceed. Twice its input covers a low estimate, or a write to the prompt cache."""
    dialect, parameters, prices = request.route.dialect, request.parameters, request.prices
    if isinstance(dialect, NewBatch):
        return sum(_ample_batch_cost(request, target, one) for one in request.cacheability.workloads or () if one.calls)
    tariff = dialect.asked_tariff(request.fields, target.tariff(request.model, request.route.path))
    if usage := dialect.ample_usage(request.fields, tariff):
        usage = prices.timed(usage, request.started_at)
        if isinstance(price(usage, prices), Priced):
            return _charge(usage, prices)
    output = parameters.output_limit if dialect.generates_text else 0
    output = _most_output(tariff, prices) if output is None else output
    input_tokens |= (1 << input_tokens.bit_length()) - 1 >> 4  # Rounded up, so that like calls share a cached price.
    unseen = 0
    if request.cacheability.bypass in _UNSEEN_INPUT:
        unseen, tariff = _UNSEEN_INPUT_TOKENS, replace(tariff, fees=dialect.likely_fees(request.fields))
    tokens = Tokens(2 * input_tokens + unseen, output=min(output * parameters.choices, _MAX_OUTPUT_TOKENS))
    return _ample_charge(prices.timed(Usage(tariff, tokens), request.started_at), prices)


def _ample_batch_cost(request: ParsedRequest, target: Target, workload: Workload) -> int:
    tariff = replace(target.tariff(workload.model, request.route.path), tier=BATCH)
    output = workload.output_limits + workload.unlimited_outputs * _most_output(tariff, request.prices)
    mean = Tokens(2 * workload.input_tokens // workload.calls + 1, output=output // workload.calls)
    return _charge(request.prices.timed(Usage(tariff, mean), request.started_at), request.prices) * workload.calls


def _most_output(tariff: Tariff, prices: PriceList) -> int:
    card = prices.card_for(tariff)
    return (card and card.max_output_tokens) or _UNLISTED_OUTPUT_TOKENS


def _granted(result: Reservation | LimitRefusal) -> Reservation:
    if isinstance(result, LimitRefusal):
        raise _error(result)
    return result


def _error(refusal: LimitRefusal) -> ProxyError:
    (counter, cause), now = refusal, time.time()
    limit = counter.limit
    if cause is RefusalCause.UNCHECKED:
        message = f"This {limit.owner} is near a limit, and neither Redis nor Postgres answers to check it."
        return ProxyError(503, "database_unavailable", message, retry=True)
    if isinstance(counter, RateCounter):
        wait = max(math.ceil(counter.seconds_until_room(now)), 1)
        message = f"This {limit.owner} is limited to {limit.ceiling:,} {limit.measure} a minute. Try again in {wait} s."
        return ProxyError(429, "rate_limit_exceeded", message, retry=True, retry_after=wait)
    if cause is RefusalCause.USED_UP:
        message = f"{_named(limit)} is used up. An administrator can raise it."
        return ProxyError(429, f"{limit.owner}_budget_exceeded", message)
    return _reserved(limit, limit.ceiling - counter.used(now), "calls in flight", retry_after=1)


def _reserved(budget: Limit, left: int, by: str, *, retry_after: int) -> ProxyError:
    message = (
        f"{_named(budget)} has {display(dollars(left))} left, and {by} have reserved it. "
        "Try again when one has ended. A lower limit on output tokens lets more calls run at once."
    )
    return ProxyError(429, f"{budget.owner}_budget_reserved", message, retry=True, retry_after=retry_after)


def _named(budget: Limit) -> str:
    return f"This {budget.owner}'s budget of {display(dollars(budget.ceiling))} a {budget.span}"
