"""Each upstream's errors and latency, and the paths that callers asked for in vain, from the latest rows."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import Count, Max

from evidence_app.core.outcome import is_upstreams_fault
from evidence_app.ledger.row_queries import Listing
from evidence_app.ledger.selection import Selection
from evidence_app.models import Row
from evidence_app.models.ledger import NOT_PROXIED

MAX_ROWS = 50_000
_MAX_PATHS = 100
_COLUMNS = ("created_at", "upstream", "http_status", "error", "first_byte_ms", "failed_attempts")
_ATTEMPTS = """
    WITH latest AS MATERIALIZED ({rows}), attempts AS (
        SELECT upstream, http_status, error, first_byte_ms, false AS moved_on, failed_attempts IS NOT NULL AS took_over
        FROM latest WHERE first_byte_ms IS NOT NULL
        UNION ALL
        SELECT tried->>0, (tried->>1)::int, tried->>2, (tried->>3)::int, true, false
        FROM latest, jsonb_array_elements(failed_attempts) tried WHERE failed_attempts IS NOT NULL
    )
    SELECT (SELECT count(*) FROM latest), (SELECT min(created_at) FROM latest),
        (SELECT json_agg(json_build_array(upstream, http_status, error, moved_on, took_over, calls)) FROM (
            SELECT upstream, http_status, error, moved_on, took_over, count(*) AS calls
            FROM attempts GROUP BY 1, 2, 3, 4, 5
        ) counts),
        (SELECT json_object_agg(upstream, times) FROM (
            SELECT upstream, percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY first_byte_ms) AS times
            FROM attempts WHERE http_status BETWEEN 200 AND 299 AND NOT moved_on GROUP BY 1
        ) latencies)
"""


@dataclass
class UpstreamHealth:
    upstream: str = ""
    calls: int = 0
    errors: int = 0
    """Calls that it failed: with no reply, a 429, a 5xx or a broken reply."""
    causes: dict[str, int] = field(default_factory=dict)
    refused: int = 0
    """Calls that it answered with another 4xx."""
    failed_over: int = 0
    """Those of its errors after which a fallback was tried."""
    took_over: int = 0
    first_byte_median_ms: int | None = None
    first_byte_p95_ms: int | None = None

    @property
    def error_rate(self) -> float:
        return self.errors / self.calls


@dataclass(frozen=True)
class Health:
    upstreams: list[UpstreamHealth]
    since: datetime | None
    """Set if the period has more rows than were read: the time of the oldest that was."""


def health_of(selection: Selection) -> Health:
    if (rows := Listing(selection).all()).query.is_empty():
        return Health([], None)
    query, parameters = rows.order_by("-id").values(*_COLUMNS)[:MAX_ROWS].query.sql_with_params()
    with connection.cursor() as cursor:
        cursor.execute(_ATTEMPTS.format(rows=query), parameters)
        read, oldest, counts, latencies = cursor.fetchone()
    found: dict[str, UpstreamHealth] = defaultdict(UpstreamHealth)
    for name, status, error, moved_on, took_over, calls in counts or ():
        own = found[name]
        own.upstream, own.calls = name, own.calls + calls
        own.failed_over += calls * moved_on
        own.took_over += calls * took_over
        if is_upstreams_fault(status, error):
            own.errors += calls
            cause = str(status) if error == "upstream_error" and status >= 400 else error
            own.causes[cause] = own.causes.get(cause, 0) + calls
        elif error == "upstream_error":
            own.refused += calls
    for name, (median, slowest) in (latencies or {}).items():
        found[name].first_byte_median_ms, found[name].first_byte_p95_ms = median, slowest
    return Health([found[name] for name in sorted(found)], oldest if read == MAX_ROWS else None)


def not_proxied(selection: Selection) -> list[dict[str, Any]]:
    """Who asked for a path that is not proxied, most often first."""
    latest = selection.rows().filter(NOT_PROXIED).order_by("-id").values("id")[:MAX_ROWS]
    groups = Row.objects.filter(id__in=latest).values("endpoint", "upstream", "key_id", "key__name", "project__slug")
    counted = groups.annotate(requests=Count("id"), last_at=Max("created_at")).order_by("-requests", "endpoint")
    renamed = {"key_id": "key", "key__name": "key_name", "project__slug": "project"}
    return [{renamed.get(name, name): value for name, value in group.items()} for group in counted[:_MAX_PATHS]]
