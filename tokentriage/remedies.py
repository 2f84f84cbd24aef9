"""Opportunities as the API and the page give them, and the one click that tries or applies a remedy."""

from typing import Any

from django.http import Http404
from django.shortcuts import get_object_or_404

from cache_app.models import Rule
from evidence_app.opportunities import analysis
from evidence_app.selection import Selection
from tokentriage import rule_changes
from tokentriage.access import SEE_TEXT, Access
from tokentriage.api.failures import Conflict


def listed(selection: Selection, access: Access) -> dict[str, Any]:
    return analysis.report(selection.project_ids, selection.rule_id, with_text=access.role in SEE_TEXT)


def adopt(opportunity_id: str, access: Access, *, as_trial: bool) -> Rule:
    """Traffic under the default settings gets a rule of its own, for its project."""
    for project_id, finding in analysis.findings_for(access.project_ids):
        if analysis.identity(project_id, finding) == opportunity_id:
            break
    else:
        raise Http404("This opportunity is no longer listed.")
    if not (fields := finding.opportunity.trial if as_trial else finding.opportunity.settings):
        raise Conflict(f"This remedy cannot be {'tried in shadow' if as_trial else 'applied by a setting'}.")
    if finding.rule_id:
        return rule_changes.change(get_object_or_404(access.rules(), pk=finding.rule_id), access, **fields)
    own = {"project_id": project_id, "key": None, "model": "", "tag": "", "priority": rule_changes.LAST}
    rule = Rule.objects.filter(**own).first() or Rule(name="The rest of the project", **own)
    return rule_changes.change(rule, access, **fields)
