"""An opportunity as JSON, for the API and for `simulate`."""

from typing import Any

from evidence_app.figures import Projection
from evidence_app.opportunities.opportunity import Opportunity

NEVER_ADDED = "Each is a projection. They overlap, so they must not be added up."
NOTHING_TO_GAIN = (
    "Nothing to gain beyond what the cache does as it is set: no remedy found is worth 0.5% of the traffic."
)


def opportunity_json(one: Opportunity, snapshot: str, sample: str) -> dict[str, Any]:
    projection = one.projection(snapshot, sample)
    curve = [
        {
            "ttl_seconds": point.ttl_seconds,
            "further_hits": point.hits,
            "could_save": Projection(usd=point.usd, basis=projection.basis, requests=point.hits).as_json(),
        }
        for point in one.curve
    ]
    return {
        "cause": one.cause,
        "title": one.title,
        "remedy": one.remedy,
        "could_save": projection.as_json(),
        "evidence": {"requests_seen": one.seen, "examples": one.examples, "ttl_curve": curve},
        "settings": one.settings,
        "trial": one.trial,
    }
