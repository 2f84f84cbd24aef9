"""Builds usages and rows without a proxy."""

import csv
import io
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from django.db import transaction
from hypothesis import strategies as st
from msgspec.structs import replace

from cache_app.models import Project, ProxyKey
from evidence_app.core.ids import new_id
from evidence_app.core.outcome import Kind, Outcome, Status, UsageSource
from evidence_app.ledger.writer import save_outcomes
from pricing_app.core.cards import Band, Card, write_cards
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tariff, Tokens, Usage
from pricing_app.snapshots import snapshot_store
from tests.support.people import API


def card(model="m", provider="openai", **usd_per_mtok):
    return Card(provider, model, {"standard": (Band({name: Decimal(rate) for name, rate in usd_per_mtok.items()}),)})


def price_list(*cards):
    return PriceList("test@2027-01-01#0000000", write_cards(cards))


def usage(model="gpt-4o-mini", provider="openai", **tokens):
    return Usage(Tariff(provider, provider, model, model), Tokens(**(tokens or {"input": 1200, "output": 350})))


def new_key(slug="default", **fields):
    key = ProxyKey(project=Project.objects.get_or_create(slug=slug)[0], name="a key", **fields)
    key.issue()
    return key


def outcome(key, status=Status.MISS, used=None, at=None, **fields):
    """A paid call, a hit on one, or a would-hit, each with the given usage."""
    used = used or usage()
    made = Outcome(
        new_id(time.time() if at is None else at),
        key.project_id,
        key.pk,
        snapshot_store.current().snapshot_id,
        "chat",
        used.tariff.upstream,
        model=used.tariff.requested_model,
        status=Status(status),
        http_status=200,
    )
    if status in (Status.HIT, Status.WOULD_HIT):
        made.kind, made.source_request, made.source_usage = Kind.EXACT, new_id(0), used
    made.usage_source, made.usage = (UsageSource.REPLAY, None) if status == Status.HIT else (UsageSource.PROVIDER, used)
    for name, value in fields.items():
        setattr(made, name, value)
    return made


@transaction.atomic
def record(*outcomes):
    save_outcomes(outcomes)
    return outcomes


def mixed_traffic(key, at=None):
    """Rows that give every figure a value and every exclusion a count."""
    cached = usage("claude-opus-5", "anthropic", input=10, cache_read=900, cache_write=8000, output=200)
    cached = replace(cached, tariff=replace(cached.tariff, fees=(("web_search", 2),)), reported_usd=Decimal("0.5"))
    embedded = usage("text-embedding-3-small", input=12)
    return record(
        *(outcome(key, status, at=at, tags=("=cmd|' /C calc'!A0", "a;-b")) for status in ("miss", "hit", "would_hit")),
        *(outcome(key, status, cached, at) for status in ("miss", "hit")),
        *(
            outcome(key, status, usage("gpt-5.6-sol", input=size), at)
            for status in ("miss", "hit")
            for size in (272_000, 272_001)
        ),
        *(outcome(key, status, usage("=unlisted"), at) for status in ("miss", "hit")),
        *(
            outcome(key, status, cached, at, kind=Kind.SEMANTIC, embed_usage=embedded)
            for status in ("hit", "would_hit")
        ),
        outcome(key, "judging", at=at),
        outcome(key, at=at, usage=None, usage_source=UsageSource.MISSING),
    )


NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC)
moments = st.builds(
    lambda days, hours, milliseconds: NEW_YEAR + timedelta(days=days, hours=hours, milliseconds=milliseconds),
    st.sampled_from([-31, -20, -1, 0, 1, 31]),
    st.integers(-2, 2),
    st.sampled_from([-1, 0, 1, 1_800_000]),
)


def total(figures):
    return sum(figure.usd or 0 for figure in figures if figure)


EVER = {"from": "2026-01-01", "to": "2999-01-01"}


def table(api, path):
    return list(csv.DictReader(io.StringIO(api.get(f"{API}/exports/{path}").getvalue().decode())))
