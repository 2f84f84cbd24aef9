"""A request's row as JSON."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from evidence_app.figures import Figure
from evidence_app.outcome import UsageSource
from evidence_app.receipts import Receipt
from pricing_app.cost import Charge
from pricing_app.money import json_number
from pricing_app.usage import BUCKETS, Tokens

_PLAIN_FIELDS = (
    *("endpoint", "upstream", "model", "served_model", "stream", "namespace", "tags"),
    *("http_status", "duration_ms"),
)
_OPTIONAL_FIELDS = ("reason", "not_stored", "error", "provider_request_id")


def row_json(receipt: Receipt, *, with_charges: bool = False) -> dict[str, Any]:
    row = receipt.row
    saved = _figure(receipt.saved)
    content = {
        "id": row.id,
        "created_at": row.created_at,
        "project": row.project.slug,
        "key": row.key_id,
        "rule": row.rule_id,
        **{name: getattr(row, name) for name in _PLAIN_FIELDS},
        **{name: getattr(row, name) or None for name in _OPTIONAL_FIELDS},
        "cache": {"status": row.status, "kind": row.kind, "similarity": None, "source_request": row.source_request},
        "usage": {
            "source": row.usage_source,
            **_usage(None if row.usage_source == UsageSource.MISSING else row.tokens),
        },
        "tokens": asdict(row.tokens) if row.tariff_id else None,
        "cost": receipt.cost.as_json(),
        "reported_cost": _figure(receipt.reported_cost),
        "provider_discount": _figure(receipt.provider_discount),
        "source_usage": _usage(row.source_tokens) if row.source_tariff_id else None,
        "source_tokens": asdict(row.source_tokens) if row.source_tariff_id else None,
        "saved_basis": saved and saved.pop("basis"),
        "saved": saved,
        "would_have_saved": _figure(receipt.would_have_saved),
    }
    if with_charges:
        source = receipt.saved or receipt.would_have_saved
        content["charges"] = charges_json(receipt.cost_charges, receipt.cost.basis)
        content["source_charges"] = charges_json(receipt.source_charges, source.basis) if source else []
    return content


def charges_json(charges: Sequence[Charge], basis: str) -> list[dict[str, Any]]:
    return [
        {
            "rate_card": charge.card.key,
            "item": charge.item,
            "count": charge.count,
            **(
                {"usd_per_mtok": json_number(charge.usd_each * 1_000_000)}
                if charge.item in BUCKETS
                else {"usd_per_call": json_number(charge.usd_each)}
            ),
            "usd": json_number(charge.count * charge.usd_each),
            "basis": basis,
        }
        for charge in charges
    ]


def _figure(figure: Figure | None) -> dict[str, Any] | None:
    return figure.as_json() if figure else None


def _usage(tokens: Tokens | None) -> dict[str, int | None]:
    counts = (tokens.prompt, tokens.completion, tokens.prompt + tokens.completion) if tokens else (None, None, None)
    return dict(zip(("input_tokens", "output_tokens", "total_tokens"), counts, strict=True))
