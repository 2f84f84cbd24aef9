"""Rows as CSV, with all savings under one snapshot.

A receipt and the csv module for each row would take most of the time. So Postgres writes the numbers, and rows that
agree in all that decides a basis share a pattern, made from one receipt, that needs only their amounts.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from operator import itemgetter
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from django.db.models import QuerySet, TextField
from django.db.models.expressions import RawSQL

from cache_app.models import Project, ProxyKey, Rule
from evidence_app.core.figures import saving_basis
from evidence_app.core.outcome import Claim, Status
from evidence_app.exports.row_batches import batches
from evidence_app.exports.spreadsheet import as_cell, csv_lines
from evidence_app.ledger import tariffs
from evidence_app.models import Row
from evidence_app.models.ledger import SOURCE_TOKEN_COLUMNS, TOKEN_COLUMNS
from evidence_app.reports.receipts import Receipt
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import ZERO, digits
from pricing_app.core.usage import Tariff, Tokens, Usage
from pricing_app.snapshots import snapshot_store

# Each figure has its own column, so that summing one gives exactly one figure.
_FIGURES = (
    *("spend", "licensed_saving", "excluded_saving", "shadow_saving", "provider_discount", "metacost"),
    *("provider_reported_cost", "partial_saving"),
)
_HEADER = (
    *("id", "created_at", "project", "key", "rule", "tags", "endpoint", "upstream", "model", "served_model"),
    *("namespace", "provider_request_id", "status", "kind", "similarity", "reason", "http_status", "error"),
    *("duration_ms", "usage_source", "source_request", *TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS),
    *(f"{figure}_{part}" for figure in _FIGURES for part in ("usd", "basis")),
    *("key_name", "rule_name"),
)
_AMOUNTS = ("cost_usd", "discount_usd", "embed_usd", "reported_usd")
_MAX_REMEMBERED = 10_000
_read_tokens = msgspec.json.Decoder(Tokens).decode


class _Shape(NamedTuple):
    """The columns that decide a receipt's bases. Those typed `bool` say only whether the column is set."""

    status: str
    kind: str | None
    cost_state: str
    usage_source: str
    is_cost_reported: bool
    unpriced_fees: str
    """As JSON, since a list cannot be part of a key."""
    snapshot_id: int
    tariff_id: str | None
    source_tariff_id: str | None
    embed_tariff_id: str | None
    embed_snapshot_id: int | None
    embed_tokens: int
    is_wrong: bool
    licence_id: bool
    source_request: bool
    has_embed_usd: bool
    has_reported_usd: bool
    unpriced_prompt_tokens: int | None
    """Why a call has no price can depend on its length."""


def _counts(tariff: str, columns: Sequence[str]) -> str:
    blanks = "," * (len(columns) - 1)
    return f"CASE WHEN {tariff} IS NULL THEN '{blanks}' ELSE concat_ws(',', {', '.join(columns)}) END"


_SHAPE = {name: f"{name}::text" if name.endswith("tariff_id") else name for name in _Shape._fields} | {
    "unpriced_fees": "to_json(unpriced_fees)::text",
    "licence_id": "licence_id IS NOT NULL",
    "source_request": "source_request IS NOT NULL",
    "has_embed_usd": "embed_usd IS NOT NULL",
    "has_reported_usd": "reported_usd IS NOT NULL",
    "unpriced_prompt_tokens": "CASE WHEN cost_state = 'unpriced' THEN prompt_tokens END",
}
_SELECTED = (
    *("id::text", """to_char(created_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.MS')""", "project_id"),
    *("concat(key_id, ',', rule_id)", "array_to_string(tags, ',')", "endpoint", "upstream", "model", "served_model"),
    *("namespace", "provider_request_id", "similarity", "reason", "http_status", "error"),
    "concat(duration_ms, ',', usage_source, ',', source_request)",
    *(_counts("tariff_id", TOKEN_COLUMNS), _counts("source_tariff_id", SOURCE_TOKEN_COLUMNS)),
    *(f"coalesce(trim_scale({amount})::text, '')" for amount in (*_AMOUNTS, "source_reported_usd")),
    *_SHAPE.values(),
)
_SHAPE_AT, _SOURCE_TARIFF_AT = len(_SELECTED) - len(_SHAPE), _Shape._fields.index("source_tariff_id")
_key_and_rule = itemgetter(_SELECTED.index("concat(key_id, ',', rule_id)"))
_tariff_ids = itemgetter(*(place for place, column in enumerate(_SELECTED) if column.endswith("tariff_id::text")))


def as_csv(rows: QuerySet[Row]) -> Iterator[bytes]:
    yield csv_lines([_HEADER])
    writer = _Writer()
    for batch in batches(rows, *(RawSQL(column, (), TextField()) for column in _SELECTED)):
        yield writer.lines(batch)


class _Writer:
    def __init__(self) -> None:
        self._prices = snapshot_store.current()
        self._terms: dict[str, Tariff] = {}
        self._patterns: dict[tuple[Any, ...], str] = {}
        self._names: dict[str, str] = {}
        """The cells of a key's and a rule's names, by those of their ids."""

    def lines(self, batch: Sequence[Any]) -> bytes:
        self._prepare(batch)
        slugs, lines = Project.slugs(), []
        for row in batch:
            (request_id, time, project_id, key_and_rule, tags, endpoint, upstream, model, served_model, namespace,
             provider_id, similarity, reason, http_status, error, call, counts, source_counts,
             cost, discount, embed, reported, source_reported) = row[:_SHAPE_AT]  # fmt: skip
            shape, saved, saved_basis = row[_SHAPE_AT:], "", ""
            source_usd = Decimal(source_reported) if source_reported else None
            if source_tariff_id := shape[_SOURCE_TARIFF_AT]:
                usage = Usage(self._terms[source_tariff_id], _read_tokens(f"[{source_counts}]"), source_usd)
                source = price(usage, self._prices)
                saved = digits(source.usd) if isinstance(source, Priced) else ""
                saved_basis = saving_basis(source, self._prices.name)
            if not (pattern := self._patterns.get((shape, saved_basis))):
                receipt = self._receipt(shape, counts, source_counts, source_usd)
                pattern = self._patterns[shape, saved_basis] = _pattern(receipt)
            lines.append(
                f"{request_id},{time}+00:00,{_cells(slugs[project_id])},{key_and_rule},"
                f"{_cells(tags, endpoint, upstream, model, served_model)},"
                f"{namespace and as_cell(namespace)},{provider_id and as_cell(provider_id)},"
                f"{shape[0]},{shape[1] or ''},{'' if similarity is None else similarity},"
                f"{reason and _cells(reason)},{http_status},{error and _cells(error)},"
                f"{call},{counts},{source_counts},{pattern.format(cost, discount, embed, reported, saved)},"
                f"{self._names[key_and_rule]}\r\n"
            )
        return "".join(lines).encode()

    def _prepare(self, batch: Sequence[Any]) -> None:
        if len(self._patterns) > _MAX_REMEMBERED:
            self._patterns.clear()
            self._terms.clear()
            self._names.clear()
        if unnamed := [ids.split(",") for ids in set(map(_key_and_rule, batch)) - self._names.keys()]:
            keys = dict(ProxyKey.objects.filter(pk__in={key for key, _ in unnamed}).values_list("id", "name"))
            rules = dict(Rule.objects.filter(pk__in={rule for _, rule in unnamed if rule}).values_list("id", "name"))
            for key, rule in unnamed:
                self._names[f"{key},{rule}"] = _cells(keys[int(key)], rules.get(int(rule or 0), ""))
        if unknown := {name for ids in set(map(_tariff_ids, batch)) for name in ids if name} - self._terms.keys():
            self._terms |= {str(name): tariff for name, tariff in tariffs.load(map(UUID, unknown)).items()}
        self._snapshot_names = snapshot_store.names()

    def _receipt(self, values: tuple[Any, ...], counts: str, source_counts: str, source_usd: Decimal | None) -> Receipt:
        """A receipt for a row with this shape and these counts. Its bases are right, and its amounts are not."""
        shape = _Shape(*values)
        numbers = (int(count or 0) for count in f"{counts},{source_counts}".split(","))
        row = SimpleNamespace(
            **shape._asdict() | {"unpriced_fees": msgspec.json.decode(shape.unpriced_fees)},
            **dict(zip((*TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS), numbers, strict=True)),
            source_reported_usd=source_usd,
            cost_usd=ZERO,
            discount_usd=ZERO,
            embed_usd=ZERO if shape.has_embed_usd else None,
            reported_usd=ZERO if shape.has_reported_usd else None,
        )
        return Receipt(row, self._terms, self._snapshot_names, self._prices)


@lru_cache(maxsize=_MAX_REMEMBERED)
def _cells(*texts: str) -> str:
    return ",".join(map(as_cell, texts))


def _pattern(receipt: Receipt) -> str:
    """A format string for the figures' cells, with a place for each of `_AMOUNTS` and then for the saving."""
    is_licensed, is_judging = receipt.claim is Claim.LICENSED, receipt.row.status == Status.JUDGING
    cost, discount, embed, reported, saved = (f"{{{place}}}" for place in range(len(_AMOUNTS) + 1))
    figures = (
        (cost, None if is_judging else receipt.cost),
        (saved, receipt.saved if is_licensed else None),
        (saved, None if is_licensed else receipt.saved),
        (saved, receipt.would_have_saved),
        (discount, receipt.provider_discount),
        (cost, receipt.cost) if is_judging else (embed, receipt.embed_cost),
        (reported, receipt.reported_cost),
        (saved, receipt.partly_saved),
    )
    return ",".join(
        f"{place},{as_cell(figure.basis).replace('{', '{{').replace('}', '}}')}" if figure else ","
        for place, figure in figures
    )
