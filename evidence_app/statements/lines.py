"""The lines under each figure: so many tokens of one kind at one rate."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from django.db.models import Count, Func, IntegerField, Max, Q, Sum, Value
from msgspec.structs import replace

from cache_app.models import Project
from evidence_app import tariffs
from evidence_app.models import BandEdge, CostState
from evidence_app.models.ledger import TOKEN_COLUMNS
from evidence_app.outcome import Claim, Status, claim_of
from evidence_app.presentation import charge_json
from evidence_app.selection import Selection
from evidence_app.statements.verification import SECTIONS
from evidence_app.totals import Accountant
from pricing_app import snapshots
from pricing_app.cost import CACHE_BUCKETS, Charge, Priced, Unpriced, price
from pricing_app.usage import BUCKETS, Tokens, Usage

_SECTION_OF = {
    Claim.LICENSED: "savings",
    Claim.EXCLUDED_SEMANTIC: "savings.excluded_semantic",
    Claim.EXCLUDED_FLAGGED: "savings.excluded_flagged",
    Claim.SHADOW: "shadow_savings",
}


class Lines:
    def __init__(self) -> None:
        self._sections: dict[str, dict[tuple[Any, ...], Charge]] = defaultdict(dict)
        self._slugs = Project.slugs()

    def add(self, section: str, project_id: int, snapshot: str, cost: Priced | Unpriced, kind: str = "") -> None:
        for charge in cost.charges if isinstance(cost, Priced) else ():
            if section == "provider_discount" and charge.item not in CACHE_BUCKETS:
                continue
            order = BUCKETS.index(charge.item) if charge.is_of_tokens else len(BUCKETS)
            uncached = charge.uncached_usd_each if section == "provider_discount" else 0
            key = (
                self._slugs[project_id],
                kind,
                snapshot,
                charge.card.key,
                order,
                charge.item,
                charge.usd_each,
                uncached,
            )
            known = self._sections[section].get(key)
            self._sections[section][key] = replace(charge, count=charge.count + known.count) if known else charge

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        return {
            section: [
                {"line": f"{section}:{number}", "project": key[0], "kind": key[1] or None}
                | charge_json(charge, _basis(key[2], charge), as_discount=section == "provider_discount")
                for number, (key, charge) in enumerate(
                    sorted(self._sections[section].items(), key=lambda pair: pair[0]), 1
                )
            ]
            for section in SECTIONS
        }


def _basis(snapshot: str, charge: Charge) -> str:
    return f"{snapshot}, rate carried from {charge.card.carried_from}" if charge.card.carried_from else snapshot


def add_savings(lines: Lines, groups: Sequence[Any], accountant: Accountant) -> None:
    """The groups must be kept apart by project."""
    for group in groups:
        if claim := claim_of(group):
            place = group.owner[0], accountant.prices.name
            lines.add(_SECTION_OF[claim], *place, accountant.price_source(group), group.kind)
            if claim is Claim.LICENSED:
                lines.add("savings.conservative", *place, accountant.price_source(group, as_repeat=True), group.kind)


def add_costs(lines: Lines, selection: Selection) -> int:
    """From the rows' own tokens, not from stored dollars, so that closing checks one against the other.

    Returns the number of rows found.
    """
    edges = sorted(BandEdge.objects.values_list("tokens", flat=True))
    band = Func(
        "prompt_tokens",
        Value([edge + 1 for edge in edges]),
        template="width_bucket(%(expressions)s::int[])",
        output_field=IntegerField(),
    )
    facets = ("project_id", "status", "cost_state", "tariff_id", "snapshot_id", "embed_tariff_id", "embed_snapshot_id")
    found = list(
        selection.rows()
        .order_by()
        .values(*facets, band=band, embed_priced=Q(embed_usd__isnull=False))
        .annotate(requests=Count("*"), longest=Max("prompt_tokens"), embedded=Sum("embed_tokens"))
        .annotate(**{f"all_{column}": Sum(column) for column in TOKEN_COLUMNS})
    )
    terms = tariffs.load(group[name] for group in found for name in ("tariff_id", "embed_tariff_id"))
    for group in found:
        if group["cost_state"] == CostState.PRICED:
            prices = snapshots.load(group["snapshot_id"])
            usage = Usage(terms[group["tariff_id"]], Tokens(*(group[f"all_{column}"] for column in TOKEN_COLUMNS)))
            cost = price(usage, prices, requests=group["requests"], prompt_tokens=group["longest"])
            for section in ("metacost",) if group["status"] == Status.JUDGING else ("spend", "provider_discount"):
                lines.add(section, group["project_id"], prices.name, cost)
        if group["embed_priced"]:
            prices = snapshots.load(group["embed_snapshot_id"])
            usage = Usage(terms[group["embed_tariff_id"]], Tokens(group["embedded"]))
            cost = price(usage, prices, requests=group["requests"], prompt_tokens=1)
            lines.add("metacost", group["project_id"], prices.name, cost)
    return sum(group["requests"] for group in found)
