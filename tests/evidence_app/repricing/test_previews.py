"""A contract's effect on the ledger, and what is shown before prices change."""

import io
import time
from datetime import timedelta
from decimal import Decimal

import pytest
from django.urls import reverse
from django.utils import timezone

from evidence_app.ledger.selection import Selection
from evidence_app.repricing import activation, unpriced
from evidence_app.statements import verification
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store
from tests.support.ledger import new_key, outcome, record, usage
from tests.support.people import API, api_as, browser_as
from tests.support.prices import HEADER, listed, upload
from tests.support.product import exact
from tokentriage.commands import prices as commands

pytestmark = pytest.mark.django_db
TERMS = "provider,model,discount_percent,effective_from,effective_to\n"


@pytest.fixture
def api():
    return api_as()


def day(days_ago):
    return timezone.now().date() - timedelta(days=days_ago)


def call(status="miss", model="m", days_ago=0, **tokens):
    at = time.time() - days_ago * 86400
    timed = snapshot_store.current().timed(usage(model, **tokens or {"input": 10**6}), at)
    return record(outcome(new_key(), status, timed, at))[0]


def figures(api):
    stats = exact(api.get(f"{API}/cache/stats"))
    return stats["spend"]["usd"], stats["savings"]["usd"]


def test_hits_follow_the_contract_of_their_day_and_recorded_spend_stays(api):
    upload(api, listed(m=(10, 0)))
    for days_ago in (1, 5, 9):
        call("miss", days_ago=days_ago), call("hit", days_ago=days_ago)
    upload(api, f"{TERMS}openai,*,10,{day(6)},{day(3)}\nopenai,*,50,{day(0)},")
    assert figures(api) == (30, 29)
    row = exact(api.get(f"{API}/requests/{call().id.hex()}"))
    assert (row["cost"]["usd"], row["cost"]["basis"].endswith(", 50% off list")) == (5, True)
    upload(api, listed(m=(20, 0)))
    call()
    assert figures(api) == (45, 58)
    statement = api.post(f"{API}/statements", {"from": "2020-01-01", "to": "2099-01-01"})
    assert verification.differences(exact(statement)) == []
    assert [api.post(f"{API}/prices/snapshots/rollback").status_code for _ in range(2)] == [200, 200]
    activation.finish_all()
    assert figures(api) == (45, 30)


def test_each_roll_back_goes_further_back(api):
    names = [snapshot_store.current().name, *(upload(api, listed(m=(rate, 0))).json()["name"] for rate in (1, 2))]
    assert [api.post(f"{API}/prices/snapshots/rollback").json().get("name") for _ in range(3)] == [
        names[1],
        names[0],
        None,
    ]


def test_a_dry_run_shows_each_rate_and_the_last_30_days_and_changes_nothing(api, capsys):
    for status, days_ago in (("miss", 1), ("miss", 2), ("hit", 1), ("miss", 40), ("hit", 40)):
        call(status, "gpt-4o-2024-08-06", days_ago, input=100_000)
    content = f"{HEADER.strip()},effective_from\nopenai,gpt-4o,2.25,9,{day(60)}"
    preview = exact(upload(api, content, "?dry_run=true"))
    change = preview["results"][0]
    assert "gpt-4o-2024-08-06" in [one["model"] for one in preview["results"]]
    assert (change["change"], change["effective_from"]) == ("changed", str(day(60)))
    assert change["rates"][0] == {
        "rate": "input",
        "unit": "usd_per_mtok",
        "before": Decimal("2.5"),
        "after": Decimal("2.25"),
    }
    cost, savings = preview["last_30_days"]["cost"], preview["last_30_days"]["savings"]["savings"]
    assert (cost["calls"], cost["before"]["usd"], cost["after"]["usd"]) == (2, Decimal("0.5"), Decimal("0.45"))
    assert savings["change"]["usd"] == Decimal("-0.025")
    commands.import_prices(io.BytesIO(content.encode()), confirmed=False, replace_own=False, dry_run=True)
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("input $2.50 → $2.25", "$0.50 to $0.45", "licensed $0.25 to $0.22"))
    assert Snapshot.objects.count() == 1


def test_a_preview_keeps_to_each_contracts_days_and_foretells_the_savings(api):
    upload(api, listed(m=(10, 0)))
    for days_ago in (1, 5, 9):
        call("miss", days_ago=days_ago), call("hit", days_ago=days_ago)
    upload(api, f"{TERMS}openai,m,20,{day(2)},{day(0)}")
    content = f"{TERMS}openai,*,10,{day(6)},{day(-9)}\nopenai,*,50,{day(-10)},"
    preview = exact(upload(api, content, "?dry_run=true"))
    lines = [
        (one["effective_from"], one["effective_to"], one["rates"][0]["after"])
        for one in preview["results"]
        if one["model"] == "m"
    ]
    assert lines == [(str(day(6)), str(day(3)), 9), (str(day(-1)), str(day(-9)), 9), (str(day(-10)), None, 5)]
    effect = preview["last_30_days"]
    assert [cost["change"]["usd"] for cost in (effect["cost"], *effect["cost_later"])] == [-1, -3, -15]
    upload(api, content)
    assert effect["savings"]["savings"]["after"]["usd"] == figures(api)[1] == 27


def test_importing_an_earlier_file_again_is_no_roll_back(api):
    names = [upload(api, f"{TERMS}openai,*,{percent}").json()["name"] for percent in (11, 21, 11)]
    assert api.post(f"{API}/prices/snapshots/rollback").json()["name"] == names[1]


def test_a_preview_prices_long_prompts_at_their_own_rate(api):
    upload(api, listed(m=(10, 0)))
    call(input=1000), call(input=100_000)
    band = {f"{side}_cost_per_token_above_77k_tokens": 20e-6 for side in ("input", "output")}
    effect = exact(upload(api, listed(m=(10, 0, band)), "?dry_run=true"))["last_30_days"]
    assert (effect["cost"]["change"]["usd"], effect["savings"]) == (1, None)


def test_a_backfill_adds_what_its_preview_said_and_keeps_to_the_contracts_days(api, capsys):
    call(model="house", days_ago=9), call(model="house", days_ago=2), call(model="house")
    upload(api, f"{HEADER.strip()},effective_from\nopenai,house,300,1,{day(5)}")
    assert unpriced.unpriced_models(Selection())[0]["priceable_rows"] == 2
    preview = exact(api.post(f"{API}/prices/backfill", {"dry_run": True}))
    assert (preview["rows"], preview["added_spend"]["usd"], preview["charges"][0]["usd_per_mtok"]) == (2, 600, 300)
    commands.backfill(None, dry_run=True)
    assert "2,000,000 input at $300.00 a million" in capsys.readouterr().out
    assert not figures(api)[0]
    commands.backfill(None, dry_run=False)
    assert figures(api)[0] == 600


def test_a_preview_that_someone_else_has_outdated_is_not_acted_on(api):
    browser, seen = browser_as(), {"seen": snapshot_store.current().snapshot_id}
    draft = browser.post(reverse("add_contract"), {"provider": "openai", "model": "*", "discount_percent": "10"}).url
    other = upload(api, f"{HEADER}openai,house,1,2").json()["name"]
    for path in (f"{draft}/activate", reverse("backfill")):
        assert "nothing was done" in browser.post(path, seen, follow=True).text
    assert snapshot_store.current().name == other
    assert "ends your terms for openai/house" in browser.get(draft).text


def test_the_rates_in_force_can_be_looked_up_for_any_day(api):
    upload(api, f"{TERMS}openai,*,10,2027-01-01,2027-01-31")
    asked = f"{API}/prices/rates?upstream=openai&model="
    found = [exact(api.get(f"{asked}gpt-4o&on={on}")) for on in ("2027-01-31", "2027-02-01")]
    inputs = [rate["usd_per_mtok"] for one in found for rate in one["rates"] if rate["rate"] == "input"]
    assert (inputs, found[0]["discount_percent"]) == ([Decimal("2.25"), Decimal("2.5")], 10)
    assert api.get(f"{asked}house").status_code == 404
