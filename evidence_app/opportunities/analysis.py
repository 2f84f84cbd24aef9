"""Searches each project's sample in the background, and reports what was found."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import msgspec
from django.db import transaction
from django.db.models import Count, Max, TextField
from django.db.models.functions import Cast
from django.utils import timezone
from msgspec import Struct

from cache_app.bulk import Lock, hold
from cache_app.fingerprint import name_digest
from cache_app.models import Installation, Project, Purge, Rule
from cache_app.policy import DEFAULTS, Policy
from evidence_app import sums
from evidence_app.breakdown import split
from evidence_app.models import Analysis, Sample
from evidence_app.opportunities import samples
from evidence_app.opportunities.events import Appraiser, Event, Worth
from evidence_app.opportunities.opportunity import Opportunity, shadow_opportunity, span_words
from evidence_app.opportunities.presentation import NEVER_ADDED, NOTHING_TO_GAIN, opportunity_json
from evidence_app.opportunities.ranking import Search
from evidence_app.outcome import Kind, Status
from evidence_app.selection import NO_RULE, Selection
from evidence_app.totals import Accountant
from pricing_app import snapshots

_REST = 20
"""After a search, a project waits this many times as long as the search took."""


class Finding(Struct):
    rule_id: int
    opportunity: Opportunity
    snapshot: str
    sample: str


def analyse_all() -> None:
    known = {analysis.project_id: analysis for analysis in Analysis.objects.defer("findings")}
    shared = Installation.objects.get().config_version, snapshots.current().snapshot_id
    states = Sample.objects.values_list("project_id").annotate(Count("id"), newest=Max(Cast("id", TextField())))
    for project_id, *facts in states:
        state, last = repr((shared, facts)), known.get(project_id)
        if not last or (last.state != state and last.next_at <= timezone.now()):
            _analyse(project_id, state)


def policy_finder(project_id: int) -> Any:
    """A sample falls under the rule that would match it now."""
    policies = [rule.policy() for rule in Rule.objects.all()]

    def policy_of(sample: Sample) -> Policy:
        ours = (policy for policy in policies if policy.covers_key(project_id, sample.key_id))
        return next((policy for policy in ours if policy.covers_request(sample.model, sample.tags)), DEFAULTS)

    return policy_of


def _analyse(project_id: int, state: str) -> None:
    began, purges = timezone.now(), Purge.objects.aggregate(Max("id"))
    policy_of, appraiser = policy_finder(project_id), Appraiser(snapshots.current())
    under: dict[Policy, list[Event]] = defaultdict(list)
    for sample in Sample.objects.filter(project_id=project_id).order_by("id").iterator(500):
        under[policy_of(sample)].append(samples.event_of(sample))
    findings = [
        Finding(policy.rule_id or NO_RULE, opportunity, appraiser.prices.name, _described(events))
        for policy, events in under.items()
        for opportunity in Search(events, events, policy, appraiser).opportunities()
    ]
    now = timezone.now()
    values = {"state": state, "made_at": now, "next_at": now + (now - began) * _REST}
    with transaction.atomic():
        hold(Lock.PURGE, shared=True)
        if Purge.objects.aggregate(Max("id")) == purges:
            Analysis.objects.update_or_create(
                project_id=project_id, defaults=values | {"findings": msgspec.json.encode(findings)}
            )


def _described(events: list[Event]) -> str:
    share = len(events) / sum(event.weight for event in events)
    scaled = "" if share == 1 else f" ({share:.2%} of the traffic, scaled up)"
    return f"{len(events):,} requests sampled in {span_words(events[-1].at - events[0].at)}{scaled}"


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


def findings_for(project_ids: tuple[int, ...] | None) -> list[tuple[int, Finding]]:
    """With each one's project, the largest first."""
    analyses = Analysis.objects.all() if project_ids is None else Analysis.objects.filter(project_id__in=project_ids)
    found = [
        (analysis.project_id, finding)
        for analysis in analyses
        for finding in msgspec.json.decode(analysis.findings, type=list[Finding])
    ]
    found += _in_shadow(Selection(start=timezone.now() - timedelta(days=samples.KEPT_DAYS), project_ids=project_ids))
    return sorted(found, key=lambda pair: (-pair[1].opportunity.usd, -pair[1].opportunity.requests))


def identity(project_id: int, finding: Finding) -> str:
    """The same for one remedy in each new analysis."""
    one = finding.opportunity
    return name_digest((project_id, finding.rule_id, one.title, one.settings, one.trial))[:16]


def _has(rule: Rule | None, fields: dict[str, Any]) -> bool:
    return bool(rule and fields) and all(
        set(value) <= set(getattr(rule, name)) if isinstance(value, list) else getattr(rule, name) == value
        for name, value in fields.items()
    )


def report(project_ids: tuple[int, ...] | None, rule_id: int | None, *, with_text: bool) -> dict[str, Any]:
    slugs, rules = Project.slugs(), Rule.objects.in_bulk()
    results = []
    for project_id, finding in findings_for(project_ids):
        one, rule = finding.opportunity, rules.get(finding.rule_id)
        if rule_id in (None, finding.rule_id) and not _has(rule, one.settings):
            shown = opportunity_json(one, finding.snapshot, finding.sample)
            if not with_text and "mask_patterns" in one.trial:
                shown["trial"] = {name: value for name, value in one.trial.items() if name != "mask_patterns"}
            owner = {
                "project": slugs[project_id],
                "rule": finding.rule_id or None,
                "is_on_trial": _has(rule, one.trial),
            }
            results.append({"id": identity(project_id, finding), **owner, **shown})
    analyses = Analysis.objects.all() if project_ids is None else Analysis.objects.filter(project_id__in=project_ids)
    made_at = analyses.aggregate(made_at=Max("made_at"))["made_at"]
    waiting = "No traffic has been analysed yet. Results follow within a minute of the first requests."
    summary = NEVER_ADDED if results else NOTHING_TO_GAIN if made_at else waiting
    return {"results": results, "next": None, "summary": summary, "analysed_at": made_at}
