"""The lines under each figure: so many tokens of one kind at one rate."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.models import Count, Max, Q, Sum
from msgspec.structs import replace

from cache_app.models import Project
from cache_app.rules.fingerprint import SAMPLED
from evidence_app.core.figures import SOME_REPORTED, with_caveats
from evidence_app.core.groups import Group
from evidence_app.core.outcome import Claim, Status, UsageSource, claim_of
from evidence_app.ledger import tariffs
from evidence_app.ledger.row_queries import band_number
from evidence_app.ledger.selection import Selection
from evidence_app.models import BandEdge, CostState
from evidence_app.models.ledger import TOKEN_COLUMNS
from evidence_app.reports.receipts import REPORTED_COST, charges_of
from evidence_app.reports.row_json import charge_json
from evidence_app.reports.totals import Accountant
from evidence_app.statements.verification import PART_FLAGS, SECTIONS
from pricing_app.core.cost import CACHE_ITEMS, TOKEN_ITEMS, Charge, price
from pricing_app.core.money import ZERO, digits
from pricing_app.core.usage import Tokens, Usage
from pricing_app.snapshots import snapshot_store

_SECTION_OF = {
    Claim.LICENSED: "savings",
    Claim.EXCLUDED_SEMANTIC: "savings.excluded_semantic",
    Claim.EXCLUDED_FLAGGED: "savings.excluded_flagged",
    Claim.SHADOW: "shadow_savings",
}
_PART_CAVEATS = {"estimated": "estimated usage", "sampled": "sampled repeats"}
_COST_FACETS = (
    *("project_id", "status", "cost_state", "usage_source", "is_cost_reported"),
    *("tariff_id", "snapshot_id", "embed_tariff_id", "embed_snapshot_id"),
)


class _LineKey(NamedTuple):
    """What keeps two charges on different lines. Lines are in this order."""

    project: str
    kind: str
    is_in_part: bool
    snapshot: str
    card: str
    tier: str
    order: int
    item: str
    rates: tuple[Decimal, ...]


class StatementLines:
    def __init__(self) -> None:
        self._sections: dict[str, dict[_LineKey, Charge]] = defaultdict(dict)
        self._slugs = Project.slugs()

    def add(
        self,
        section: str,
        project_id: int,
        snapshot: str,
        charges: Sequence[Charge],
        *,
        kind: str = "",
        is_in_part: bool = False,
    ) -> None:
        """Adds charges to a section. `is_in_part` says that they are of the part that `PART_FLAGS` names for it."""
        lines, is_discount = self._sections[section], section == "provider_discount"
        for charge in charges:
            if is_discount and charge.item not in CACHE_ITEMS:
                continue
            order = TOKEN_ITEMS.index(charge.item) if charge.is_of_tokens else len(TOKEN_ITEMS)
            uncached = charge.uncached_usd_each if is_discount else ZERO
            rates = () if charge.item == REPORTED_COST else (charge.usd_each, uncached)
            project = self._slugs[project_id]
            key = _LineKey(project, kind, is_in_part, snapshot, charge.card.key, charge.tier, order, charge.item, rates)
            lines[key] = _together(lines[key], charge) if key in lines else charge

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            section: [
                {"line": f"{section}:{number}", "project": key.project, "kind": key.kind or None}
                | charge_json(charge, _basis(section, key, charge), as_discount=section == "provider_discount")
                | ({PART_FLAGS[section]: key.is_in_part} if section in PART_FLAGS else {})
                for number, (key, charge) in enumerate(sorted(self._sections[section].items(), key=itemgetter(0)), 1)
            ]
            for section in SECTIONS
        }


def _together(one: Charge, other: Charge) -> Charge:
    if one.item == REPORTED_COST:
        return replace(one, usd_each=one.usd + other.usd)
    return replace(one, count=one.count + other.count)


def _basis(section: str, key: _LineKey, charge: Charge) -> str:
    carried = f", rate carried from {charge.card.carried_from}" if charge.card.carried_from else ""
    part = _PART_CAVEATS[PART_FLAGS[section]] if key.is_in_part and section in PART_FLAGS else ""
    discount = f", {digits(charge.card.discount_percent)}% off list" if charge.card.discount_percent else ""
    return with_caveats(key.snapshot + discount + carried, part, SOME_REPORTED if charge.item == REPORTED_COST else "")


def add_savings(lines: StatementLines, groups: Sequence[Group], accountant: Accountant) -> None:
    """Adds the lines of savings and shadow savings. The groups must be kept apart by project."""
    for group in groups:
        if (claim := claim_of(group)) and group.source_tariff_id:
            tariff, where = accountant.tariffs[group.source_tariff_id], (group.owner[0], accountant.prices.name)
            charges, is_sampled = charges_of(accountant.price_source(group), tariff), group.shadow_reason == SAMPLED
            lines.add(_SECTION_OF[claim], *where, charges, kind=group.kind or "", is_in_part=is_sampled)
            if claim is Claim.LICENSED:
                repeated = charges_of(accountant.price_source(group, as_repeat=True), tariff)
                lines.add("savings.conservative", *where, repeated, kind=group.kind or "")


def add_costs(lines: StatementLines, selection: Selection) -> int:
    """Adds the lines of spend, discount and metacost, and returns the number of rows found.

    They come from the rows' tokens, not their stored dollars, so that closing checks one against the other.
    """
    band = band_number(BandEdge.in_order())
    found = list(
        selection.rows()
        .order_by()
        .values(*_COST_FACETS, band=band, embed_priced=Q(embed_usd__isnull=False))
        .annotate(requests=Count("*"), longest=Max("prompt_tokens"), embedded=Sum("embed_tokens"))
        .annotate(reported=Sum("reported_usd", filter=Q(is_cost_reported=True)))
        .annotate(**{f"all_{column}": Sum(column) for column in TOKEN_COLUMNS})
    )
    terms = tariffs.load(group[name] for group in found for name in ("tariff_id", "embed_tariff_id"))
    for group in found:
        if group["cost_state"] == CostState.PRICED:
            prices, tariff = snapshot_store.load(group["snapshot_id"]), terms[group["tariff_id"]]
            usage = Usage(tariff, Tokens(*(group[f"all_{column}"] for column in TOKEN_COLUMNS)), group["reported"])
            cost = price(usage, prices, requests=group["requests"], prompt_tokens=group["longest"])
            is_estimated = group["usage_source"] == UsageSource.ESTIMATED
            for section in ("metacost",) if group["status"] == Status.JUDGING else ("spend", "provider_discount"):
                lines.add(section, group["project_id"], prices.name, charges_of(cost, tariff), is_in_part=is_estimated)
        if group["embed_priced"]:
            prices, tariff = snapshot_store.load(group["embed_snapshot_id"]), terms[group["embed_tariff_id"]]
            cost = price(Usage(tariff, Tokens(group["embedded"])), prices, requests=group["requests"], prompt_tokens=1)
            lines.add("metacost", group["project_id"], prices.name, charges_of(cost, tariff))
    return sum(group["requests"] for group in found)
