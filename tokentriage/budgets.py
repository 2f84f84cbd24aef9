"""Where each budget stands, by the rows."""

import time
from typing import Any

from cache_app.limits import Measure, dollars
from cache_app.models import Project, ProxyKey
from evidence_app.budgets import recorded_use
from evidence_app.figures import Figure

BUDGET_BASIS = "a limit set by an administrator"


def budget_states(project_ids: tuple[int, ...] | None = None) -> list[dict[str, Any]]:
    projects, keys = (
        Project.objects.exclude(budget_usd=None),
        ProxyKey.objects.filter(revoked_at=None).exclude(budget_usd=None),
    )
    if project_ids is not None:
        projects, keys = projects.filter(id__in=project_ids), keys.filter(project_id__in=project_ids)
    names = [(project, project.slug) for project in projects] + [(key, key.name) for key in keys]
    budgets = {limit: name for owner, name in names for limit in owner.limits() if limit.measure is Measure.NANODOLLARS}
    used = recorded_use(budgets, now := time.time())
    return [
        {
            "owner": limit.owner,
            "id": limit.owner_id,
            "name": name,
            "period": limit.span,
            "budget": Figure(usd=dollars(limit.ceiling), basis=BUDGET_BASIS).as_json(),
            "used": Figure(
                usd=dollars(spent := used.get(limit.counter(now), 0)),
                basis=f"this UTC {limit.span}'s spend, and the worst case of each call whose cost is unknown",
            ).as_json(),
            "used_share": spent / limit.ceiling if limit.ceiling else 1.0,
        }
        for limit, name in budgets.items()
    ]
