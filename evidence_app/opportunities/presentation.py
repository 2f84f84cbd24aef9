"""An opportunity as JSON, for the API and for `simulate`."""

from typing import Any

from evidence_app.figures import Projection
from evidence_app.opportunities.opportunity import Opportunity

NEVER_ADDED = "Each is a projection. They overlap, so they must not be added up."
NOTHING_TO_GAIN = "Nothing to gain: no remedy would save as much as 0.5% of what this traffic costs."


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
