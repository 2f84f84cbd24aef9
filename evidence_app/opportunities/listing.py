"""Lists what the analyses found, and what the rules match in shadow."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import msgspec
from django.db.models import Max, QuerySet
from django.utils import timezone

from cache_app.fingerprint import name_digest
from cache_app.models import Project, Rule
from cache_app.policy import DEFAULTS
from evidence_app import sums
from evidence_app.breakdown import split
from evidence_app.models import Analysis
from evidence_app.opportunities import samples
from evidence_app.opportunities.analysis import Finding
from evidence_app.opportunities.events import Worth
from evidence_app.opportunities.opportunity import shadow_opportunity
from evidence_app.opportunities.presentation import NEVER_ADDED, NOTHING_TO_GAIN, described
from evidence_app.outcome import Kind, Status
from evidence_app.selection import NO_RULE, Selection
from evidence_app.totals import Accountant

_WAITING = "No traffic has been analysed yet. Results follow within a few minutes of the first requests."


def report(project_ids: tuple[int, ...] | None, rule_id: int | None, *, with_text: bool) -> dict[str, Any]:
    slugs, rules = Project.slugs(), Rule.objects.in_bulk()
    results = []
    for project_id, finding in findings_for(project_ids):
        one, rule = finding.opportunity, rules.get(finding.rule_id)
        if rule_id in (None, finding.rule_id) and not _has(rule, one.settings):
            shown = described(one, finding.snapshot, finding.sample)
            if not with_text:
                shown["trial"] = {name: value for name, value in one.trial.items() if name != "mask_patterns"}
            owner = {
                "project": slugs[project_id],
                "rule": finding.rule_id or None,
                "is_on_trial": _has(rule, one.trial),
            }
            results.append({"id": identity(project_id, finding), **owner, **shown})
    made_at = _analyses(project_ids).aggregate(made_at=Max("made_at"))["made_at"]
    summary = NEVER_ADDED if results else NOTHING_TO_GAIN if made_at else _WAITING
    return {"results": results, "next": None, "summary": summary, "analysed_at": made_at}


def findings_for(project_ids: tuple[int, ...] | None) -> list[tuple[int, Finding]]:
    """With each one's project, the largest first."""
    found = [
        (analysis.project_id, finding)
        for analysis in _analyses(project_ids)
        for finding in msgspec.json.decode(analysis.findings, type=list[Finding])
    ]
    found += _in_shadow(Selection(start=timezone.now() - timedelta(days=samples.KEPT_DAYS), project_ids=project_ids))
    return sorted(found, key=lambda pair: (-pair[1].opportunity.usd, -pair[1].opportunity.requests))


def identity(project_id: int, finding: Finding) -> str:
    """The same for one remedy in each new analysis."""
    one = finding.opportunity
    return name_digest((project_id, finding.rule_id, one.title, one.settings, one.trial))[:16]


def _analyses(project_ids: tuple[int, ...] | None) -> QuerySet[Analysis]:
    return Analysis.objects.all() if project_ids is None else Analysis.objects.filter(project_id__in=project_ids)


def _has(rule: Rule | None, fields: dict[str, Any]) -> bool:
    return bool(rule and fields) and all(
        set(value) <= set(getattr(rule, name)) if isinstance(value, list) else getattr(rule, name) == value
        for name, value in fields.items()
    )


def _in_shadow(selection: Selection) -> Iterator[tuple[int, Finding]]:
    rules = {rule.pk: rule.policy() for rule in Rule.objects.all()} | {NO_RULE: DEFAULTS}
    groups = [one for one in sums.groups(selection, by=("rule_id", "project_id")) if one.status == Status.WOULD_HIT]
    accountant = Accountant(groups)
    for (rule_id, project_id), own in split(groups, lambda group: group.owner).items():
        shadow = accountant.totals(own).shadow_savings
        for tier in Kind:
            part = getattr(shadow, tier)
            if part.would_hits and getattr(rules.get(rule_id), tier, None) == "shadow":
                worth = Worth(part.would_hits, part.would_hits, part.unpriced_would_hits, part.usd)
                period = f"all requests of the last {samples.KEPT_DAYS} days"
                yield project_id, Finding(rule_id, shadow_opportunity(tier, worth), accountant.prices.name, period)
