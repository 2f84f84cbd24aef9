"""Every selected row, oldest first, with all savings under one snapshot."""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet
from msgspec.structs import astuple

from cache_app.models import Project
from evidence_app.exports.spreadsheet import as_text, as_usd, csv_lines
from evidence_app.figures import Figure
from evidence_app.models import Row
from evidence_app.models.ledger import SOURCE_TOKEN_COLUMNS, TOKEN_COLUMNS
from evidence_app.outcome import Claim, Status
from evidence_app.presentation import row_json
from evidence_app.receipts import Receipt, receipts_for
from pricing_app import snapshots
from pricing_app.money import write_json

_BATCH = 2000
_TEXT = ("endpoint", "upstream", "model", "served_model", "namespace", "provider_request_id")
_PLAIN = (
    "status",
    "kind",
    "similarity",
    "reason",
    "http_status",
    "error",
    "duration_ms",
    "usage_source",
    "source_request",
)
# A column for each, so that summing one gives exactly one figure.
_FIGURES = (
    *("spend", "licensed_saving", "excluded_saving", "shadow_saving", "provider_discount", "metacost"),
    "provider_reported_cost",
)
_HEADER = (
    *("id", "created_at", "project", "key", "rule", "tags", *_TEXT, *_PLAIN, *TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS),
    *(f"{figure}_{part}" for figure in _FIGURES for part in ("usd", "basis")),
)
_NO_COUNTS = ("",) * len(TOKEN_COLUMNS)


def as_json_lines(rows: QuerySet[Row]) -> Iterator[bytes]:
    for receipts, slugs in _batches(rows):
        yield b"".join([write_json(row_json(receipt, slugs)) + b"\n" for receipt in receipts])


def as_csv(rows: QuerySet[Row]) -> Iterator[bytes]:
    yield csv_lines([_HEADER])
    for receipts, slugs in _batches(rows):
        yield csv_lines(_cells(receipt, slugs) for receipt in receipts)


def _batches(rows: QuerySet[Row]) -> Iterator[tuple[list[Receipt], dict[int, str]]]:
    """By id rather than with a cursor, so that a slow download holds no transaction open."""
    prices = snapshots.current()
    last = rows.order_by("-id").values_list("id", flat=True).first()
    ordered = rows.filter(id__lte=last).order_by("id").values_list(named=True) if last else rows.none()
    remaining: Any = ordered
    while batch := list(remaining[:_BATCH]):
        yield receipts_for(batch, prices), Project.slugs()
        remaining = ordered.filter(id__gt=batch[-1].id)


def _cells(receipt: Receipt, slugs: dict[int, str]) -> list[Any]:
    row = receipt.row
    is_licensed, is_judging = receipt.claim is Claim.LICENSED, row.status == Status.JUDGING
    figures: tuple[Figure | None, ...] = (
        None if is_judging else receipt.cost,
        receipt.saved if is_licensed else None,
        None if is_licensed else receipt.saved,
        receipt.would_have_saved,
        receipt.provider_discount,
        receipt.cost if is_judging else receipt.embed_cost,
        receipt.reported_cost,
    )
    cells = [row.id, row.created_at.isoformat(timespec="milliseconds"), as_text(slugs[row.project_id]), row.key_id]
    cells += [row.rule_id, as_text(",".join(row.tags)), *(as_text(getattr(row, name)) for name in _TEXT)]
    cells += [getattr(row, name) for name in _PLAIN]
    for tokens in (receipt.tokens, receipt.source_tokens):
        cells += astuple(tokens) if tokens else _NO_COUNTS
    for figure in figures:
        cells += (as_usd(figure.usd), as_text(figure.basis)) if figure else ("", "")
    return cells
