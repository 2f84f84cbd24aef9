"""`GET /v1/key`: a proxy key's limits, and what is left of each."""

import math
from datetime import UTC, datetime
from typing import Any

from cache_app.limits.limit import Limit, Measure, dollars
from cache_app.providers.dialect import Unmetered
from cache_app.tenancy.callers import Caller
from pricing_app.core.money import write_json
from tokentriage.actions.budgets import budget_json
from tokentriage.proxy.worker.resources import Worker

ENDPOINT = Unmetered("key", "/v1/key", None)


async def describe(worker: Worker, caller: Caller) -> bytes:
    uses = [(limit, await worker.limiter.used(limit)) for limit in caller.limits]
    budgets = [budget_json(limit, dollars(used)) for limit, used in uses if limit.measure is Measure.NANODOLLARS]
    rates = [_rate(limit, used) for limit, used in uses if limit.measure is not Measure.NANODOLLARS]
    expires_at = None if caller.expires_at == math.inf else datetime.fromtimestamp(caller.expires_at, UTC)
    key = {"id": caller.key_id, "expires_at": expires_at, "allowed_models": caller.allowed_models}
    key["allowed_upstreams"] = caller.allowed_upstreams
    return write_json(key | {"budgets": budgets, "rate_limits": rates})


def _rate(limit: Limit, used: int) -> dict[str, Any]:
    left = max(limit.ceiling - used, 0)
    return {"owner": limit.owner, "measure": limit.measure, "per_minute": limit.ceiling, "left": left}
