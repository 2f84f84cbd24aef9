"""Calls with a fee that has no price, and calls whose only price is the provider's own figure."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.ledger import rollups
from evidence_app.ledger.selection import Selection
from evidence_app.repricing import unpriced
from evidence_app.statements.verification import differences
from evidence_app.statements.wording import facts_of
from tests.support.ledger import EVER, new_key, outcome, record, table, usage
from tests.support.people import API, api_as, browser_as
from tests.support.prices import HEADER, listed, upload
from tests.support.product import exact

pytestmark = pytest.mark.django_db

TOKENS = Decimal("0.00039")


@pytest.fixture
def api():
    return api_as()


def stats(api):
    return exact(api.get(f"{API}/cache/stats"))


def with_fee(tool="divining", model="gpt-4o-mini"):
    used = usage(model)
    return replace(used, tariff=replace(used.tariff, fees=((tool, 2),)))


def routed(usd):
    return replace(usage("acme/unlisted", "openrouter"), reported_usd=usd and Decimal(usd))


def test_a_fee_with_no_price_is_counted_beside_every_figure_that_leaves_it_out(api):
    key = new_key()
    record(outcome(key), *(outcome(key, status, with_fee()) for status in ("miss", "hit", "would_hit")))
    spend, savings, shadow = (stats(api)[name] for name in ("spend", "savings", "shadow_savings"))
    assert (spend["usd"], spend["rows_with_unpriced_fees"], spend["unpriced_rows"]) == (3 * TOKENS, 2, 0)
    assert (savings["usd"], savings["hits_with_unpriced_fees"]) == (TOKENS, 1)
    assert (shadow["usd"], shadow["would_hits_with_unpriced_fees"]) == (TOKENS, 1)
    [model] = api.get(f"{API}/prices/unpriced").json()["results"]
    assert (model["rows"], model["rows_with_unpriced_fees"], model["hits_with_unpriced_fees"]) == (0, 2, 1)
    assert model["reasons"] == ["no divining fee for openai/gpt-4o-mini"]
    rows = api.get(f"{API}/requests?counts_in=rows_with_unpriced_fees").json()["results"]
    assert [row["unpriced_fees"] for row in rows] == [["divining"]] * 2
    lines = table(api, "requests.csv")
    for column, count in (("spend_basis", 2), ("licensed_saving_basis", 1), ("shadow_saving_basis", 1)):
        assert sum("leaves out the unpriced fee for divining" in line[column] for line in lines) == count
    assert sorted(line["x_RequestsWithUnpricedFees"] for line in table(api, "focus.csv")) == ["0", "2"]
    assert 'tokentriage_rows_with_unpriced_fees{project="default"} 2.0' in api.get("/metrics").text
    statement = exact(api.post(f"{API}/statements", EVER))
    assert dict(facts_of(statement))["Unpriced fees"] == "openai/gpt-4o-mini: 2 calls, 1 hit"
    for path in ("", "ranking/model", f"statements/{statement['id']}"):
        page = browser_as().get(f"/tt/{path}").text
        assert "2 calls have a tool fee with no price." in page
        assert "1 hit has a tool fee with no price." in page


@pytest.mark.parametrize(
    ("rates", "priced", "usd"), [((1, 2), 1, "0.1019"), ((3, 4), 0, "0.0019")], ids=["same rates", "changed rates"]
)
def test_a_backfill_adds_a_fee_only_if_the_tokens_keep_their_cost(api, rates, priced, usd):
    upload(api, listed(m=(1, 2)))
    record(outcome(new_key(), used=with_fee(model="m")))
    upload(api, listed(m=rates, divining=(0, 0, {"input_cost_per_request": 0.05})))
    [model] = unpriced.unpriced_models(Selection())
    assert (model["priceable_rows"], bool(model["reasons"])) == (priced, not priced)
    assert (unpriced.backfill(), unpriced.backfill()) == (priced, 0)
    spend = stats(api)["spend"]
    assert (spend["usd"], spend["rows_with_unpriced_fees"]) == (Decimal(usd), 1 - priced)
    assert differences(exact(api.post(f"{API}/statements", EVER))) == []


def test_a_reported_cost_is_the_spend_and_the_saving_of_a_call_with_no_listed_price(api):
    key = new_key()
    record(
        *(outcome(key, status, routed(usd)) for status in ("miss", "hit") for usd in ("0.25", "0.5", None)),
        outcome(key, "would_hit", routed("0.125")),
        outcome(key, used=replace(usage(), reported_usd=Decimal(9))),
    )
    spend, savings, shadow = (stats(api)[name] for name in ("spend", "savings", "shadow_savings"))
    assert (spend["usd"], spend["unpriced_rows"]) == (Decimal("0.875") + TOKENS, 1)
    assert (spend["reported_part"]["usd"], spend["reported_part"]["rows"]) == (Decimal("0.875"), 3)
    assert (savings["usd"], savings["conservative"]["usd"], savings["unpriced_hits"]) == (0.75, 0.75, 1)
    assert (shadow["usd"], stats(api)["provider_discount"]["rows_without_rates"]) == (0.125, 3)
    assert all("reported by the provider" in figure["basis"] for figure in (spend, savings, shadow))

    assert "Not fully measured: some calls have a reported cost" in browser_as().get("/tt/").text

    lines = table(api, "requests.csv")
    for figure, amounts in (("spend", {"0.25", "0.5", "0.125"}), ("licensed_saving", {"0.25", "0.5"})):
        assert {one[f"{figure}_usd"] for one in lines if "by the provider" in one[f"{figure}_basis"]} == amounts
    focus = {line["BilledCost"]: "by the provider" in line["x_CostBasis"] for line in table(api, "focus.csv")}
    assert focus == {"0.875": True, "0.00039": False}
    row = api.get(f"{API}/requests?counts_in=reported_part&status=would_hit").json()["results"][0]
    row = api.get(f"{API}/requests/{row['id']}").json()
    for charges in (row["charges"], row["source_charges"]):
        assert [(charge["item"], charge["usd"]) for charge in charges] == [("reported_cost", 0.125)]
    assert "Cost reported by the provider" in browser_as().get(f"/tt/requests/{row['id']}").text

    statement = exact(api.post(f"{API}/statements", EVER))
    [line] = statement["lines"]["savings"]
    assert (line["item"], line["usd"], "by the provider" in line["basis"]) == ("reported_cost", 0.75, True)
    assert differences(statement) == []
    line["usd_per_call"] = 1
    assert differences(statement)[0].startswith("Line savings:1")


def test_a_rate_takes_over_from_reported_costs_in_savings_and_not_in_spend(api):
    record(*(outcome(new_key(), status, routed("0.25")) for status in ("miss", "hit")))
    upload(api, f"{HEADER}openrouter,acme/unlisted,1,2")
    assert unpriced.backfill() == 0
    assert (stats(api)["spend"]["usd"], stats(api)["savings"]["usd"]) == (0.25, Decimal("0.0019"))
    assert differences(exact(api.post(f"{API}/statements", EVER))) == []


def test_a_backfill_gives_released_calls_and_their_hits_the_reported_cost(api):
    key = new_key()
    source = outcome(key, used=routed("0.25"))
    record(source, outcome(key, "hit", routed(None), source_request=source.id))
    advisory_lock(Lock.LEDGER)
    rollups.update(  # As a release before reported costs recorded them.
        "true",
        "is_cost_reported = false, cost_usd = CASE WHEN r.status = 'hit' THEN 0 END, discount_usd = NULL, "
        "cost_state = CASE WHEN r.status = 'hit' THEN 'free' ELSE 'unpriced' END",
    )
    assert (stats(api)["spend"]["unpriced_rows"], stats(api)["savings"]["unpriced_hits"]) == (1, 1)
    assert unpriced.backfill() == 1
    assert (stats(api)["spend"]["usd"], stats(api)["savings"]["usd"]) == (0.25, 0.25)
