"""A snapshot of the first rules keeps them for its rows, and gives way to a copy that has today's."""

from decimal import Decimal

import pytest
from msgspec.structs import replace

from evidence_app.models import Repricing
from evidence_app.repricing import activation
from pricing_app.core.cards import FIRST_RULES, write_cards
from pricing_app.core.cost import Unpriced, price
from pricing_app.core.usage import Tariff, Tokens, Usage
from pricing_app.models import Activation, Snapshot
from pricing_app.snapshots import snapshot_store
from tests.support.ledger import card, new_key, outcome, record, usage
from tests.support.people import API, api_as
from tests.support.product import exact

pytestmark = pytest.mark.django_db
CACHED = usage("claude-sonnet-4-6", "anthropic", input=10, cache_read=100_000, output=500)
LISTED = [
    card(
        "claude-sonnet-4-6", "anthropic", input=3, cache_read="0.3", cache_write="3.75", cache_write_long=6, output=15
    ),
    replace(card("gpt-4.1", input=2, output=8), usd_per_call={"web_search": Decimal("0.025")}),
    card("gpt-5.4", input="2.5", output=15),
    card("gpt-not-bundled", input=1, output=1),
]


def first_rules(name, **own_rates):
    own = [replace(card("claude-sonnet-4-6", "anthropic", **own_rates), own=True)] if own_rates else []
    return Snapshot.objects.create(name=name, cards=write_cards(LISTED + own), model_count=4, rules=FIRST_RULES)


def in_force(name, **own_rates):
    Activation.objects.create(snapshot=first_rules(name, **own_rates))
    return snapshot_store.current()


def openai(model, asked=None, **terms):
    return Usage(Tariff("openai", "openai", model, asked or model, **terms), Tokens(10**6))


def test_old_spend_and_its_receipt_stay_and_new_calls_are_right():
    api, key = api_as(), new_key()
    in_force("own@old", input="2.7", output="13.5")
    [before] = record(outcome(key, used=CACHED))
    receipt = exact(api.get(f"{API}/requests/{before.id.hex()}"))
    assert receipt["cost"]["usd"] == Decimal("0.276777")

    activation.upgrade_rules()
    activation.upgrade_rules()
    [after] = record(outcome(key, used=CACHED))
    assert (snapshot_store.current().name, Repricing.objects.count()) == ("own@old-r2", 1)
    assert exact(api.get(f"{API}/requests/{before.id.hex()}")) == receipt
    assert exact(api.get(f"{API}/requests/{after.id.hex()}"))["cost"]["usd"] == Decimal("0.033777")


@pytest.mark.parametrize(
    ("used", "before", "after"),
    [
        (openai("gpt-4.1", fees=(("web_search", 1),)), "2.025", "2.01"),
        (openai("gpt-5.4", fees=(("web_search", 1),)), None, "2.51"),
        (openai("gpt-next", "gpt-4.1"), "2", None),
        (replace(openai("gpt-next"), reported_usd=Decimal(7)), None, "7"),
        (openai("gpt-5.4", modifiers=("regional",)), None, "2.75"),
        (openai("gpt-not-bundled", modifiers=("regional",)), None, None),
        (usage("claude-sonnet-4-6", "anthropic", cache_write_long=10**6), "3.375", "5.4"),
    ],
)
def test_each_snapshot_prices_by_its_own_rules(used, before, after):
    old = in_force("own@old", input="2.7", cache_write="3.375", cache_write_long="3.375", output="13.5")
    activation.upgrade_rules()
    costs = [price(used, prices) for prices in (old, snapshot_store.current())]
    assert [None if isinstance(cost, Unpriced) else cost.usd for cost in costs] == [
        usd and Decimal(usd) for usd in (before, after)
    ]


def test_rolling_back_brings_back_the_earlier_rates_and_never_the_first_rules():
    api = api_as()
    in_force("litellm@older")
    old = in_force("own@old", input="2.7", output="13.5")
    activation.upgrade_rules()
    assert api.post(f"{API}/prices/snapshots/rollback").json()["name"] == "litellm@older-r2"
    assert api.post(f"{API}/prices/snapshots/{old.snapshot_id}/activate").json()["name"] == "own@old-r2"
    assert price(CACHED, snapshot_store.current()).usd == Decimal("0.033777")


def test_an_activation_that_the_upgrade_interrupted_ends_under_todays_rules():
    in_force("litellm@older")
    Repricing.objects.create(snapshot=first_rules("own@old", input="2.7", output="13.5"), requested_by="someone")
    activation.upgrade_rules()
    activation.finish_all()
    assert snapshot_store.current().name == "own@old-r2"


def test_the_copy_gains_rates_for_batches_and_audio_but_none_for_a_model_whose_list_price_differs():
    listed = [card("text-embedding-3-small", input="0.02", output=0), card("text-embedding-3-large", input=1, output=0)]
    Activation.objects.create(
        snapshot=Snapshot.objects.create(name="old", cards=write_cards(listed), model_count=2, rules=FIRST_RULES)
    )
    activation.upgrade_rules()
    calls = [openai(one.model, tier="batch") for one in listed] + [
        replace(openai("whisper-1", fees=(("audio_second", 10),)), tokens=Tokens())
    ]
    costs = [price(call, snapshot_store.current()) for call in calls]
    assert [getattr(cost, "usd", None) for cost in costs] == [Decimal("0.01"), None, Decimal("0.001")]


def test_a_new_installation_has_nothing_to_upgrade():
    activation.upgrade_rules()
    assert (Snapshot.objects.count(), Repricing.objects.count()) == (1, 0)
