"""Why one request missed: the nearest earlier request in the sample, and what differed."""

from typing import Any

from cache_app.policy import Scope
from evidence_app.models import Row, Sample
from evidence_app.opportunities.differences import Cause, Difference
from evidence_app.opportunities.events import Event, is_live
from evidence_app.opportunities.near_misses import between
from evidence_app.opportunities.opportunity import span_words
from evidence_app.opportunities.samples import event_of, policy_of, rules_now
from evidence_app.outcome import Kind, Status

_NEIGHBOURS = 40


def diagnose(row: Row, *, with_text: bool) -> dict[str, Any] | None:
    """None for a request that was not looked up, or that hit exactly."""
    if row.status not in (Status.MISS, Status.WOULD_HIT, Status.HIT) or (row.kind == Kind.EXACT and not row.reason):
        return None
    sample = Sample.objects.filter(pk=row.pk).first()
    if not sample or not (event := event_of(sample)).text:
        return _answer("This request is not in the sample, or its text is no longer kept.")
    policy = policy_of(sample, rules_now())
    earlier = Sample.objects.filter(project_id=sample.project_id, namespace=sample.namespace, id__lt=sample.pk)
    own = earlier.filter(key_id=sample.key_id) if policy.scope is Scope.KEY else earlier
    near = [*earlier.filter(draw=sample.draw).order_by("-id")[:_NEIGHBOURS], *own.order_by("-id")[:_NEIGHBOURS]]
    compared = [
        (other, _compare(other, event, policy.scope, policy.ttl_seconds))
        for other in map(event_of, near)
        if other.text and other.text.setting == event.text.setting
    ]
    if not compared:
        return _answer("No earlier request like it is in the sample.")
    nearest, found = min(compared, key=lambda pair: sum(1 + 10 * (one.cause is Cause.OTHER) for one in pair[1]))
    if not found:
        return _answer("An identical request came earlier, but its entry was not there to serve.", nearest.name)
    shown = [
        {"cause": one.cause, "place": one.place, "what": one.what}
        | ({"earlier": one.earlier, "later": one.later} if with_text else {})
        for one in found
    ]
    summary = f"The nearest earlier request differs in {' and '.join(dict.fromkeys(one.what for one in found))}."
    return _answer(summary, nearest.name) | {"differences": shown}


def _compare(earlier: Event, later: Event, scope: Scope, ttl_seconds: int) -> list[Difference]:
    found = between(earlier, later)
    if scope is Scope.KEY and earlier.caller != later.caller:
        found.append(Difference(Cause.SCOPE, "key", "the key that sent it", str(earlier.caller), str(later.caller)))
    if not is_live(earlier, later.at, ttl_seconds):
        what = f"its age: it was {span_words(later.at - earlier.ended_at)} old, and its entry had expired"
        found.append(Difference(Cause.TTL, "age", what, "", ""))
    return found


def _answer(summary: str, nearest: str | int | None = None) -> dict[str, Any]:
    return {"summary": summary, "nearest_request": nearest, "differences": []}
