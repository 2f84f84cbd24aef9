"""Importing and activating prices."""

import hashlib
import html
import io
import re
from datetime import UTC, timedelta
from decimal import Decimal

import click
import pytest
from django.db import IntegrityError, transaction
from django.urls import reverse
from django.utils import timezone
from hypothesis import given

from cache_app.models import Upstream
from evidence_app import tasks
from evidence_app.ledger import rollups
from evidence_app.ledger.selection import Selection
from evidence_app.models import Repricing
from evidence_app.repricing import activation, unpriced
from evidence_app.statements import closing, verification
from pricing_app.core.cost import price
from pricing_app.core.usage import Tariff, Tokens, Usage
from pricing_app.importers import PriceFileError
from pricing_app.importers.litellm import read_litellm
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store
from tests.support import replies
from tests.support.ledger import new_key, outcome, record, usage
from tests.support.people import API, api_as, browser_as
from tests.support.prices import HEADER, listed, upload
from tests.support.product import exact
from tests.support.strategies import json_values
from tokentriage.commands import prices as commands

pytestmark = pytest.mark.django_db
MILLION = usage("m", input=10**6)


@pytest.fixture
def api():
    return api_as()


def stats(api):
    return exact(api.get(f"{API}/cache/stats"))


def paid_and_replayed(used=MILLION):
    key = new_key()
    return record(outcome(key, "miss", used), outcome(key, "hit", used), outcome(key, "would_hit", used))


def test_savings_follow_the_current_snapshot_and_spend_does_not(api):
    five = upload(api, content := listed(m=(5, 0))).json()
    assert five["name"] == f"litellm@{timezone.now():%Y-%m-%d}#{hashlib.sha256(content.encode()).hexdigest()[:7]}"
    paid_and_replayed()
    four = upload(api, listed(m=(4, 0))).json()
    figures = stats(api)
    assert [figures[name]["usd"] for name in ("spend", "savings", "shadow_savings")] == [10, 4, 4]
    assert five["name"] in figures["spend"]["basis"]
    assert four["name"] in figures["savings"]["basis"]

    explanation = exact(api.get(f"{API}/prices/repricings"))["results"][0]["explanation"]
    assert explanation["summary"] == f"same traffic, new prices: {five['name']} to {four['name']}"
    assert [(model["model"], model["savings"]["change"]["usd"]) for model in explanation["models"]] == [("m", -1)]
    comparison = exact(api.get(f"{API}/prices/snapshots/{four['id']}/compare"))
    assert comparison["results"][0]["rates"] == [{"rate": "input", "unit": "usd_per_mtok", "before": 5, "after": 4}]
    assert comparison["effect"] == explanation

    assert api.post(f"{API}/prices/snapshots/rollback").json()["name"] == five["name"]
    assert stats(api)["savings"]["usd"] == 5


def test_own_rates_survive_and_a_departed_model_keeps_its_price(api):
    first = upload(api, listed(m=(5, 0), gone=(7, 0))).json()
    upload(api, f"{HEADER}openai,m,2,0")
    upload(api, listed(m=(4, 0)))
    last = upload(api, listed(m=(3, 0))).json()
    key = new_key()
    own, carried = record(outcome(key, used=MILLION), outcome(key, used=usage("gone", input=10**6)))
    costs = [exact(api.get(f"{API}/requests/{row.id.hex()}"))["cost"] for row in (own, carried)]
    assert [cost["usd"] for cost in costs] == [2, 7]
    assert costs[1]["basis"] == f"reported usage priced @ {last['name']}, rate carried from {first['name']}"
    upload(api, f"{HEADER}openai,other,1,1", "?replace_own=true")
    assert not snapshot_store.current().find("openai", "openai", "m").own


@pytest.mark.parametrize(
    ("content", "status", "message"),
    [
        (f"{HEADER}openai,m,1,2\nopenai,n,x,2", 400, "Row 3"),
        (listed(m=(1, 2), bad=(1, 2, {"input_cost_per_token": "free"})), 400, "Entry 'bad'"),
        (listed(m=(-1, 2)), 400, "negative"),
        ('{"m": {"input_cost_per_token": NaN}}', 400, "Entry 'm'"),
        ('{"m": ', 400, "not valid JSON"),
        ("{}", 400, "prices no model"),
        (f"{HEADER}openai,m,0.00000015,0.0000006", 409, "a price per token"),
        (listed(m=(150_000, 600_000)), 409, "per million tokens written as one per token"),
    ],
)
def test_a_malformed_or_implausible_file_changes_nothing(api, content, status, message):
    response = upload(api, content)
    assert (response.status_code, Snapshot.objects.count()) == (status, 1)
    assert message in response.json()["detail"]
    assert upload(api, content, "?confirm=true").status_code == (201 if status == 409 else 400)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{HEADER}anthropic,claude-sonet-4-6,2.7,13.5", "Did you mean 'claude-sonnet-4-6'?"),
        (f"{HEADER}anthropic,Claude Sonnet 4.6,2.7,13.5", "Did you mean 'claude-sonnet-4-6'?"),
        (f"{HEADER}openai,openai/gpt-4o,2,8", "Did you mean 'gpt-4o'?"),
        (f"{HEADER}claude-eu,claude-sonet-4-6,2.7,13.5", "Did you mean 'claude-sonnet-4-6'?"),
        (f"{HEADER}antropic,claude-sonnet-4-6,2.7,13.5", "Did you mean 'anthropic'?"),
        (f"{HEADER}openai,house\u2011model,1,2", "holds the character"),
        (f"{HEADER}anthropic,claude-sonnet-4-6,0.0027,0.0135", "against $3 at list. Is that a price per 1,000 tokens?"),
        (f"{HEADER}claude-eu,claude-opus-4-6,0.015,0.075", "per 1,000 tokens"),
        (f"{HEADER}openai,house-model,0.003,0.012", "per 1,000 tokens"),
        (f"{HEADER.strip()},Discount\nopenai,gpt-4o,2.5,10,10%", "Row 2: Discount is '10%'. That column is not known"),
        (f"{HEADER.strip()},Note\nopenai,gpt-4o,2,8,in euros", "Row 2 says 'euros'"),
        ("provider,model,discount_percent\nopenai,*,0.1", "the discount would be 0.1%. For a tenth off, write 10"),
        ("provider,model,discount_percent\nopenai,*,90", "Is that the share that you pay?"),
        ("provider,model,discount_percent\nopenai,claude-*,10", "would apply to nothing"),
        (f"Rates in EUR\n{HEADER}openai,gpt-4o,2,8", "Row 1 says 'EUR'"),
        (f"{HEADER.strip()},tier\nopenai,gpt-4o,2,8,\nopenai,gpt-4o,4,16,priorty", "the tier 'priorty'"),
    ],
)
def test_a_likely_slip_is_queried_with_its_cause_by_the_api_the_page_and_the_command(api, content, cause):
    Upstream.objects.create(name="claude-eu", format="anthropic", provider="anthropic", base_url="http://127.0.0.1:9")
    response = upload(api, content)
    assert (response.status_code, cause in response.json()["detail"]) == (409, True)
    page = browser_as().post(reverse("upload_prices"), {"file": io.BytesIO(content.encode())}, follow=True)
    assert cause in html.unescape(page.text)
    with pytest.raises(click.ClickException, match=re.escape(cause)):
        commands.import_prices(io.BytesIO(content.encode()), confirmed=False, replace_own=False)
    assert Snapshot.objects.count() == 1
    assert upload(api, content, "?confirm=true").status_code == 201


def test_a_name_that_calls_have_used_is_not_taken_for_a_misspelling(api):
    record(outcome(new_key(), used=usage("GPT-4o-mini-eu")))
    assert upload(api, f"{HEADER}openai,gpt-4o-mini-eu,1,2").status_code == 201


def test_the_api_warns_of_rates_that_no_upstream_has(api):
    [warning] = upload(api, f"{HEADER}nobody,m,1,2\nopenai,m,1,2").json()["warnings"]
    assert warning.startswith("No upstream or provider is named 'nobody'")


def test_own_rates_follow_a_later_lists_proportions_and_tool_fees_stay(api):
    upload(api, f"{HEADER}openai,m,2,0")
    upload(api, listed(m=(4, 0, {"cache_read_input_token_cost": 1e-6})))
    used = Usage(Tariff("openai", "openai", "m", "m", fees=(("file_search", 2),)), Tokens(cache_read=10**6))
    cost = price(used, snapshot_store.current())
    assert (cost.usd, [charge.card.carried_from for charge in cost.charges]) == (Decimal("0.505"), ["", ""])


def test_a_statement_with_rates_whose_proportion_does_not_end_verifies(api):
    upload(api, listed(m=(3, 7, {"cache_read_input_token_cost": 1e-6})))
    upload(api, f"{HEADER}openai,m,2,5")
    paid_and_replayed(usage("m", input=7, cache_read=300_000, output=11))
    now = timezone.now()
    selection = Selection(start=now - timedelta(days=1), end=now + timedelta(days=1))
    content = closing.close(selection, zone=UTC, filters={}, closed_by="a test").content()
    assert verification.differences(content) == []
    assert content["figures"]["savings"]["usd"] == Decimal("0.2000690000001")


def test_a_file_can_come_as_a_form_upload_and_stay_inactive(api):
    form = {"file": io.BytesIO(f"{HEADER}openai,m,1,2".encode())}
    created = api.post(f"{API}/prices/snapshots?activate=false", form, format="multipart").json()
    assert not created["current"]
    [card] = exact(api.get(f"{API}/prices/snapshots/{created['id']}/rates?search=own:"))["results"]
    assert card["rates"] == [{"rate": "input", "usd_per_mtok": 1}, {"rate": "output", "usd_per_mtok": 2}]
    assert api.post(f"{API}/prices/snapshots/{created['id']}/activate").json()["current"]


def test_the_database_refuses_to_change_a_snapshot():
    with pytest.raises(IntegrityError, match="immutable"), transaction.atomic():
        Snapshot.objects.update(cards=b"{}")


def test_a_new_band_killed_halfway_never_shows_a_mix_and_is_safe_to_repeat(api, monkeypatch):
    upload(api, listed(m=(1, 0)))
    key, days = new_key(), (timezone.now().timestamp() - 86400 * back for back in range(3))
    record(*(outcome(key, "hit", usage("m", input=size), at) for at in days for size in (5000, 5001)))
    long_context = {"input_cost_per_token_above_5k_tokens": 3e-6, "output_cost_per_token_above_5k_tokens": 0}
    assert not upload(api, listed(m=(2, 0, long_context)), finish=False).json()["current"]

    update, calls = rollups.update, []

    def dying(*arguments):
        calls.append(update(*arguments))
        if len(calls) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(rollups, "update", dying)
        activation.finish_all()
    assert stats(api)["savings"]["usd"] == 3 * Decimal("0.010001")
    tasks.reprice()
    tasks.reprice()
    assert stats(api)["savings"]["usd"] == 3 * (Decimal("0.01") + Decimal("0.015003"))
    assert [requested.state for requested in Repricing.objects.all()] == ["done", "done"]


def test_unpriced_rows_are_listed_and_priced_only_on_request(api):
    paid_and_replayed()
    record(outcome(new_key(), used=usage()), outcome(new_key(), used=usage("still-unknown")))

    def listing():
        return [
            (row["model"], row["rows"], row["priceable_rows"], row["hits"])
            for row in api.get(f"{API}/prices/unpriced").json()["results"]
        ]

    assert listing() == [("m", 2, 0, 1), ("still-unknown", 1, 0, 0)]
    upload(api, f"{HEADER}openai,m,3,0\nopenai,gpt-4o-mini,99,99")
    assert listing()[0] == ("m", 2, 2, 0)
    assert (stats(api)["savings"]["usd"], stats(api)["spend"]["usd"]) == (3, Decimal("0.00039"))
    assert (unpriced.backfill(), unpriced.backfill()) == (2, 0)
    assert (stats(api)["spend"]["usd"], stats(api)["spend"]["unpriced_rows"]) == (Decimal("6.00039"), 1)


def test_the_refresh_is_opt_in_and_does_not_undo_a_roll_back(api, provider, settings):
    tasks.refresh_prices()
    assert not provider.calls
    settings.PRICE_URL, settings.PRICE_REFRESH_SECONDS = f"{provider.url}/prices.json", 3600
    provider.will(listed(m=(5, 0)).encode())
    tasks.refresh_prices()
    tasks.refresh_prices()
    assert (len(provider.calls), Snapshot.objects.count()) == (1, 2)
    assert snapshot_store.current().find("openai", "openai", "m")
    api.post(f"{API}/prices/snapshots/rollback")
    provider.will(listed(m=(5, 0)).encode())
    assert tasks.import_if_new(settings.PRICE_URL) is None


@given(json_values, json_values)
def test_the_list_importer_raises_nothing_but_its_own_error(one, other):
    entry = {"litellm_provider": "p", "input_cost_per_token": 1e-6, "output_cost_per_token": 1e-6}
    for field in (
        "tiered_pricing",
        "off_peak_pricing",
        "scheduled_pricing",
        "alias_of",
        "search_context_cost_per_query",
        "mode",
    ):
        try:
            assert read_litellm(replies.dumps({"m": entry | {field: one}, "n": other}))
        except PriceFileError as error:
            assert str(error)


def test_a_call_too_long_for_its_models_rates_is_not_offered_for_pricing(api):
    upload(api, listed(m=(1, 2, {"input_cost_per_token_above_200k_tokens": 3e-6})))
    record(outcome(new_key(), used=usage("m", input=200_001)))
    [model] = api.get(f"{API}/prices/unpriced").json()["results"]
    assert (model["priceable_rows"], model["reasons"]) == (0, ["no rate for openai/m above 200,000 tokens"])


@pytest.mark.parametrize(
    "fields",
    [{"tiered_pricing": [{"range": []}]}, {"scheduled_pricing": [{"effective_at": "0001-01-01T00:00:00+05:00"}]}],
)
def test_an_entry_with_an_impossible_range_or_date_is_named(api, fields):
    response = upload(api, listed(m=(1, 2, fields)))
    assert (response.status_code, "Entry 'm' is malformed" in response.text) == (400, True)
