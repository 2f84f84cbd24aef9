"""A request's row as JSON."""

from typing import Any

from msgspec.structs import asdict

from evidence_app.core.figures import Figure
from evidence_app.core.outcome import UsageSource
from evidence_app.reports.receipts import Receipt
from pricing_app.core.cost import Charge
from pricing_app.core.money import json_number
from pricing_app.core.usage import NO_TOKENS, Tokens

_PLAIN_FIELDS = (
    *("endpoint", "upstream", "model", "served_model", "stream", "namespace", "tags"),
    *("http_status", "duration_ms"),
)
_OPTIONAL_FIELDS = ("reason", "not_stored", "semantic_note", "error", "provider_request_id")


def row_json(receipt: Receipt, slugs: dict[int, str], *, with_charges: bool = False) -> dict[str, Any]:
    row = receipt.row
    saved, is_missing = _figure(receipt.saved), row.usage_source == UsageSource.MISSING
    content = {
        "id": row.id,
        "created_at": row.created_at,
        "project": slugs[row.project_id],
        "key": row.key_id,
        "rule": row.rule_id,
        **{name: getattr(row, name) for name in _PLAIN_FIELDS},
        **{name: getattr(row, name) or None for name in _OPTIONAL_FIELDS},
        "attempts": [asdict(attempt) | {"error": attempt.error or None} for attempt in receipt.attempts],
        "cache": {
            "status": row.status,
            "kind": row.kind,
            "similarity": row.similarity,
            "source_request": row.source_request,
        },
        "usage": {"source": row.usage_source, **_usage(None if is_missing else receipt.tokens or NO_TOKENS)},
        "tokens": asdict(receipt.tokens) if receipt.tokens else None,
        "cost": receipt.cost.as_json(),
        "unpriced_fees": row.unpriced_fees,
        "reported_cost": _figure(receipt.reported_cost),
        "provider_discount": _figure(receipt.provider_discount),
        "embed_cost": _figure(receipt.embed_cost),
        "source_usage": _usage(receipt.source_tokens) if receipt.source_tokens else None,
        "source_tokens": asdict(receipt.source_tokens) if receipt.source_tokens else None,
        "counts_in": receipt.claim,
        "licence": row.licence_id,
        "flagged_wrong": row.is_wrong,
        "saved_basis": saved and saved.pop("basis"),
        "saved": saved,
        "would_have_saved": _figure(receipt.would_have_saved),
        "partly_saved": _figure(receipt.partly_saved),
    }
    if with_charges:
        source = receipt.saved or receipt.would_have_saved or receipt.partly_saved
        content["charges"] = [charge_json(charge, receipt.cost.basis) for charge in receipt.cost_charges]
        content["source_charges"] = [charge_json(charge, source.basis) for charge in receipt.source_charges if source]
    return content


def charge_json(charge: Charge, basis: str, *, as_discount: bool = False) -> dict[str, Any]:
    unit = "usd_per_mtok" if charge.is_of_tokens else "usd_per_call"
    rates, usd = {unit: json_number(charge.quoted_usd)}, charge.usd
    if as_discount:
        rates[f"uncached_{unit}"] = json_number(charge.uncached_usd_each * charge.quoted_for)
        usd = charge.count * charge.uncached_usd_each - usd
    card = {
        "provider": charge.card.provider,
        "model": charge.card.model,
        "own_rate": charge.card.own,
        "tier": charge.tier or None,
    }
    return card | {"item": charge.item, "count": charge.count, **rates, "usd": json_number(usd), "basis": basis}


def _figure(figure: Figure | None) -> dict[str, Any] | None:
    return figure.as_json() if figure else None


def _usage(tokens: Tokens | None) -> dict[str, int | None]:
    counts = (tokens.prompt, tokens.completion, tokens.prompt + tokens.completion) if tokens else (None, None, None)
    return dict(zip(("input_tokens", "output_tokens", "total_tokens"), counts, strict=True))
