"""Opportunities as the API and the page give them, and the one click that tries or applies a remedy."""

from typing import Any

from django.http import Http404
from django.shortcuts import get_object_or_404

from cache_app.models import Rule
from cache_app.policy import SemanticMode
from evidence_app.opportunities import listing
from evidence_app.opportunities.differences import Cause
from evidence_app.selection import Selection
from tokentriage import rule_changes
from tokentriage.access import SEE_TEXT, Access
from tokentriage.api.failures import Conflict


def listed(selection: Selection, access: Access) -> dict[str, Any]:
    return listing.report(selection.project_ids, selection.rule_id, with_text=access.role in SEE_TEXT)


def adopt(opportunity_id: str, access: Access, *, as_trial: bool) -> Rule:
    """Traffic under the default settings gets a rule of its own, for its project."""
    for project_id, finding in listing.findings_for(access.project_ids):
        if listing.identity(project_id, finding) == opportunity_id:
            break
    else:
        raise Http404("This opportunity is no longer listed.")
    one = finding.opportunity
    if not (fields := one.trial if as_trial else one.settings):
        other = "Apply it instead." if one.settings else "Try it in shadow, and label its matches." if one.trial else ""
        raise Conflict(
            f"This remedy cannot be {'tried in shadow' if as_trial else 'applied at once'}. {other or one.remedy}"
        )
    own = {"project_id": project_id, "key": None, "model": "", "tag": "", "priority": rule_changes.LAST}
    if finding.rule_id:
        rule = get_object_or_404(access.rules(), pk=finding.rule_id)
    else:
        rule = Rule.objects.filter(**own).first() or Rule(name="The rest of the project", **own)
    if as_trial and one.cause not in (Cause.TTL, Cause.SCOPE):
        fields = _with_normalizer(rule, fields)
    return rule_changes.change(rule, access, **fields)


def _with_normalizer(rule: Rule, added: dict[str, Any]) -> dict[str, Any]:
    """Beside the settings that the rule has."""
    if rule.policy().normalizer and rule.normalized in (SemanticMode.SERVE, SemanticMode.LICENSED):
        raise Conflict("The rule may be serving near-identical requests, and a trial would stop that. Edit the rule.")
    merged = {
        name: list(dict.fromkeys(getattr(rule, name) + value)) if isinstance(value, list) else value
        for name, value in added.items()
    }
    return merged | {"normalized": SemanticMode.SHADOW.value}
