"""A statement's facts, and any figure's estimates and exclusions, in plain words."""

from collections.abc import Iterator, Mapping
from typing import Any

from pricing_app.core.money import display

_UNPRICED_FEE = "a tool fee with no price"
_EXCLUSIONS = {
    "unpriced_rows": ("call has no price", "calls have no price"),
    "rows_without_usage": ("call never reported its usage", "calls never reported their usage"),
    "rows_with_unpriced_fees": (f"call has {_UNPRICED_FEE}", f"calls have {_UNPRICED_FEE}"),
    "rows_without_rates": ("call has a reported cost and no rates", "calls have a reported cost and no rates"),
    "hits_with_unpriced_fees": (f"hit has {_UNPRICED_FEE}", f"hits have {_UNPRICED_FEE}"),
    "would_hits_with_unpriced_fees": (f"would-hit has {_UNPRICED_FEE}", f"would-hits have {_UNPRICED_FEE}"),
    "unpriced_hits": ("hit has no price", "hits have no price"),
    "unpriced_would_hits": ("would-hit has no price", "would-hits have no price"),
    "unpriced_calls": ("call has no price", "calls have no price"),
    "excluded_semantic": ("semantic hit has no licence, or was wrong", "semantic hits have no licence, or were wrong"),
    "excluded_flagged": ("exact hit was flagged as wrong", "exact hits were flagged as wrong"),
}


def estimate_of(figure: Mapping[str, Any]) -> str:
    """A sentence on the estimated part of a figure, given as JSON, or empty if it has none."""
    part = figure.get("estimated_part")
    if not part or not part["usd"]:
        return ""
    calls = _counted(part["rows"], "call")
    return f"Includes {display(part['usd'])} estimated for {calls} that ended without full usage."


def caveats_of(figure: Mapping[str, Any]) -> list[str]:
    return [*filter(None, [estimate_of(figure)]), *exclusions_of(figure)]


def exclusions_of(figure: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each kind of row that a figure, given as JSON, leaves out."""
    for name, (singular, plural) in _EXCLUSIONS.items():
        value = figure.get(name)
        count = value["hits"] if isinstance(value, dict) else value
        if count:
            yield f"{count:,} {singular if count == 1 else plural}."


def coverage(filters: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in filters.items() if name != "tz") or "All projects"


def facts_of(statement: Any) -> Iterator[tuple[str, str]]:
    period, figures = statement["period"], statement["figures"]
    yield "Period", f"From {_time(period['from'])} until {_time(period['until'])} (dates in {period['time_zone']})"
    if statement["closed_before_period_ended"]:
        yield "Incomplete", "It was closed before its period ended, and holds only the requests up to then."
    yield "Covers", coverage(statement["filters"])
    counts = ", ".join(f"{count:,} {status.replace('_', '-')}" for status, count in figures["counts"].items())
    yield "Requests", f"{figures['requests']:,}: {counts}"
    yield "Savings priced at", statement["snapshot"]
    for licence in statement["licences"]:
        measured = f"at least {licence['lower_bound']:.1%} right on {licence['sample_count']} labels"
        yield f"Licence {licence['licence']}", f"Rule {licence['rule']} in {licence['project']}: {measured}"
    for model in statement["unpriced_models"]:
        name = f"{model['provider']}/{model['model']}"
        fees = model.get("rows_with_unpriced_fees", 0), model.get("hits_with_unpriced_fees", 0)
        if model["rows"] or model["hits"] or not any(fees):
            yield "Unpriced", f"{name}: {_counted(model['rows'], 'call')}, {_counted(model['hits'], 'hit')}"
        if any(fees):
            yield "Unpriced fees", f"{name}: {_counted(fees[0], 'call')}, {_counted(fees[1], 'hit')}"
    for gap in statement.get("gaps", ()):  # A statement never changes, and not all were closed with these.
        yield "Gap", f"{gap['rows']:,} rows from {_time(gap['start'])} are missing: {gap['cause']}"
    yield "Closed", f"{_time(statement['closed_at'])} by {statement['closed_by']}"
    if statement["restates"]:
        yield "Restates", f"Statement {statement['restates']['id']}, priced at {statement['restates']['snapshot']}"
    yield "SHA-256", statement["sha256"]


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _time(iso: str) -> str:
    return f"{iso[:16].replace('T', ' ')} UTC"
