"""A trace's figures, shaped as `cache/stats` gives them for a rule in shadow."""

from typing import Any

from cache_app.policy import Policy
from cache_app.semantic.embedders import Embedder
from evidence_app import figures
from evidence_app.opportunities.events import Appraiser, Worth
from evidence_app.opportunities.opportunity import projection_of
from evidence_app.opportunities.presentation import NEVER_ADDED, NOTHING_TO_GAIN, described
from evidence_app.opportunities.ranking import Search
from evidence_app.simulation.similar import semantic_matches
from evidence_app.simulation.trace import Trace


def results(trace: Trace, policy: Policy, embedder: Embedder | None) -> dict[str, Any]:
    appraiser, counts, snapshot = Appraiser(trace.prices), trace.counts, trace.prices.name
    events, with_text = trace.in_order()
    search, semantic = Search(events, with_text, policy, appraiser), Worth()
    if embedder and trace.questions:
        matched = {id(event) for event, _ in search.matches}
        misses = (event for event in events if id(event) not in matched)
        semantic = appraiser.worth(semantic_matches(misses, trace.questions, embedder, policy))
    exact, basis = search.worth, f"{figures.replay_basis(snapshot)}; {figures.NOTHING_AVOIDED}"
    would_hits = exact.seen + semantic.seen
    shadow = figures.ShadowSavings(
        usd=exact.usd + semantic.usd,
        basis=basis,
        would_hits=would_hits,
        unpriced_would_hits=round(exact.unpriced + semantic.unpriced),
        exact=_part(exact, basis),
        semantic=_part(semantic, basis),
        normalized=_part(Worth(), basis),
    )
    exclusions = {name: counts[name] for name in ("unpriced_rows", "rows_without_usage")}
    spend = figures.Spend(
        usd=trace.spend_usd,
        basis=f"logged usage priced @ {snapshot}",
        priced_rows=counts["priced_rows"],
        input_tokens=trace.tokens.prompt,
        output_tokens=trace.tokens.completion,
        total_tokens=trace.tokens.prompt + trace.tokens.completion,
        **exclusions,
    )
    discount = figures.ProviderDiscount(
        usd=trace.discount_usd,
        basis=f"logged calls at uncached rates less their cost @ {snapshot}",
        cache_read_tokens=trace.tokens.cache_read,
        cache_write_tokens=trace.tokens.cache_write + trace.tokens.cache_write_long,
        **exclusions,
    )
    sample = "the log" if trace.sample_rate == 1 else f"the log, with the text of {len(with_text):,} requests sampled"
    found = [described(one, snapshot, sample) for one in search.opportunities()]
    swept = f"could save: a projection, not a saving; exact hits under that TTL, priced @ {snapshot}"
    return {
        "requests": counts["requests"],
        "settings": {"ttl_seconds": policy.ttl_seconds, "scope": policy.scope, "threshold": policy.threshold},
        "counts": {"hit": 0, "would_hit": would_hits, "miss": len(events) - would_hits, "bypass": counts["bypass"]},
        "semantic_measured": bool(embedder),
        "spend": spend,
        "shadow_savings": shadow,
        "provider_discount": discount,
        "ttl_sweep": [
            {"ttl_seconds": ttl, "hits": worth.seen, "could_save": _projection(worth, swept)}
            for ttl, worth in search.sweep.items()
        ],
        "opportunities": found,
        "summary": NEVER_ADDED if found else NOTHING_TO_GAIN,
    }


def _part(worth: Worth, basis: str) -> figures.ShadowPart:
    unpriced = round(worth.unpriced)
    return figures.ShadowPart(usd=worth.usd, basis=basis, would_hits=worth.seen, unpriced_would_hits=unpriced)


def _projection(worth: Worth, basis: str) -> figures.Projection:
    return projection_of(worth.usd, worth.seen, round(worth.unpriced), basis)
