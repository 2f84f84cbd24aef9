"""The pricing function, against dollars worked out by hand."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cache_app.providers import DIALECTS
from cache_app.upstream.addresses import modifiers_at
from pricing_app.core.cards import write_cards
from pricing_app.core.cost import Priced, Unpriced, price
from pricing_app.core.money import digits, display
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import SideCall, Tariff, Tokens, Usage
from pricing_app.importers.litellm import read_litellm
from pricing_app.importers.tool_fees import TOOL_CARDS
from pricing_app.snapshots.bundled import BUNDLED_NAME, bundled_cards
from tests.support import replies
from tests.support.environment import public_data
from tests.support.ledger import card, price_list, usage

BUNDLED = PriceList(BUNDLED_NAME, bundled_cards())
MILLION = Tokens(10**6)
_BY_NAME = {dialect.name: dialect for dialect in reversed(DIALECTS.values())}


def reported(endpoint, provider, model, usage, requested=None, **more):
    reader = _BY_NAME[endpoint].reader({}, Tariff(provider, provider, requested or model, requested or model))
    reader.read_body(
        replies.dumps({"model": model, "usage": usage, "modelVersion": model, "usageMetadata": usage, **more})
    )
    return reader.reply().usage


def sol(prompt, tier=None, **details):
    counts = {"input_tokens": prompt, "output_tokens": 1000, "input_tokens_details": details}
    return reported("responses", "openai", "gpt-5.6-sol", counts, service_tier=tier)


def claude(model="claude-opus-5", **counts):
    return reported("messages", "anthropic", model, {"input_tokens": 1000, "output_tokens": 1000} | counts)


@pytest.mark.parametrize(
    ("used", "usd"),
    [
        (usage(), "0.00039"),
        (sol(272_000), "1.39"),
        (sol(272_001), "2.76501"),
        (sol(300_000, cached_tokens=200_000), "1.245"),
        (sol(10_000, "priority"), "0.16"),
        (sol(10_000, "flex"), "0.04"),
        (sol(10_000, cache_write_tokens=8000, cache_write_tokens_details={"ttl_12h_tokens": 8000}), "0.14"),
        (claude(cache_read_input_tokens=10_000, cache_creation_input_tokens=3000, cache_creation={"ephemeral_1h_input_tokens": 2000}), "0.06125"),
        (claude(speed="fast"), "0.06"),
        (claude(inference_geo="us"), "0.033"),
        (claude("claude-haiku-5-5", cache_read_input_tokens=150_000), "0.0105"),
        (claude(server_tool_use={"web_search_requests": 3}), "0.06"),
        (usage("gpt-4o-2024-05-13", input=10**6), "5"),
        (usage("ft:gpt-4o-mini-2024-07-18:acme::abc", input=10**6), "0.3"),
    ],
)  # fmt: skip
def test_constructed_cases(used, usd):
    assert price(used, BUNDLED).usd == Decimal(usd)


def test_compaction_and_advisor_calls_are_charged_at_their_own_models_rates():
    steps = [
        {"type": "compaction", "input_tokens": 50_000, "output_tokens": 200},
        {"type": "advisor_message", "model": "claude-haiku-4-5", "input_tokens": 2000, "output_tokens": 100},
        {"type": "message", "input_tokens": 1000, "output_tokens": 1000},
    ]
    used = claude(iterations=steps)
    assert used.tokens == Tokens(53_000, output=1300)
    assert price(used, BUNDLED).usd == Decimal("0.255") + Decimal("0.0025") + Decimal("0.03")


def test_a_tool_loop_is_banded_by_each_prompt_not_by_their_sum():
    step = {"type": "message", "input_tokens": 60_000, "output_tokens": 0}
    looped = claude("claude-haiku-5-5", input_tokens=120_000, output_tokens=0, iterations=[step, step])
    assert price(looped, BUNDLED).usd == 2 * price(usage("claude-haiku-5-5", "anthropic", input=60_000), BUNDLED).usd


def test_writes_make_the_discount_negative_and_reads_positive():
    prices = price_list(
        card("a", input="3", cache_write="3.75", output="15"), card("b", input="2", cache_read="0.5", output="8")
    )
    written = price(usage("a", input=10, cache_write=8000, output=200), prices)
    read = price(usage("b", input=2000, cache_read=8000, output=100), prices)
    assert (written.usd, written.discount_usd) == (Decimal("0.03303"), Decimal("-0.006"))
    assert (read.usd, read.discount_usd) == (Decimal("0.0088"), Decimal("0.012"))


@pytest.mark.parametrize(
    ("used", "reason"),
    [
        (usage("gpt-4o-mini-made-up"), "no price for openai/gpt-4o-mini-made-up"),
        (usage("gpt-4o-mini", "my-own-server"), "no price for my-own-server/gpt-4o-mini"),
        (sol(10, "scale"), "no scale rate"),
        (claude("claude-haiku-4-5", speed="fast"), "no 'fast' rate"),
    ],
)
def test_a_missing_rate_leaves_the_call_unpriced(used, reason):
    cost = price(used, BUNDLED)
    assert isinstance(cost, Unpriced)
    assert reason in cost.reason


def called(model="m", provider="openai", *, reported=None, tokens=MILLION, **terms):
    return Usage(Tariff(provider, provider, model, model, **terms), tokens, reported and Decimal(reported))


def test_a_fee_without_a_price_leaves_the_tokens_priced_and_is_named():
    cost = price(called(fees=(("mystery", 2),)), price_list(card(input="3", output="0")))
    assert (cost.usd, cost.unpriced_fees, cost.is_reported) == (3, ("mystery",), False)


@pytest.mark.parametrize(
    "terms", [{"model": "unlisted"}, {"tier": "scale"}, {"modifiers": ("unknown:x",)}, {"fees": (("mystery", 1),)}]
)
def test_the_providers_own_figure_is_the_cost_when_ours_would_be_missing_or_short(terms):
    cost = price(called(reported="0.25", **terms), price_list(card(input="3", output="0")), requests=4)
    assert cost == Priced(Decimal("0.25"), 0, [], is_reported=True)


def test_a_rate_comes_before_the_providers_own_figure():
    listed = card(input="3", output="0")
    assert price(called(reported="0.25"), price_list(listed)).usd == 3
    assert price(called(reported="0.25", fees=(("mystery", 1),)), price_list(replace(listed, own=True))).usd == 3


def test_a_repeat_keeps_the_providers_own_figure():
    assert called(reported="0.25", tokens=Tokens(cache_write=5)).as_repeat().reported_usd == Decimal("0.25")


def test_a_count_that_is_not_understood_leaves_the_call_unpriced_and_is_named():
    cost = price(called("gpt-4o", modifiers=("unknown:video_tokens",)), BUNDLED)
    assert cost == Unpriced("the usage of openai/gpt-4o has a count that is not understood: video_tokens")


@pytest.mark.parametrize(
    ("address", "modifiers"),
    [
        ("https://api.openai.com/v1", ()),
        ("https://eu.api.openai.com/v1", ("regional",)),
        ("https://US.api.openai.com/v1", ("regional",)),
        ("https://mtls.api.openai.com/v1", ()),
        ("https://eu.api.openai.com.example.com/v1", ()),
        ("https://us.api.x.ai/v1", ("regional",)),
        ("https://api.eu.mistral.ai/v1", ("regional",)),
        ("https://gov.api.openai.com/v1", ("fedramp",)),
        ("https://aiplatform.googleapis.com/v1", ()),
        ("https://europe-west1-aiplatform.googleapis.com/v1", ("regional",)),
        ("https://aiplatform.eu.rep.googleapis.com/v1", ("regional",)),
        ("https://bedrock-mantle.ap-south-1.api.aws/v1", ("region:ap-south-1",)),
        ("https://acme.openai.azure.us/openai/v1", ("region:us-gov",)),
        ("", ()),
    ],
)
def test_an_address_tells_its_region(address, modifiers):
    assert modifiers_at(address) == modifiers


def test_only_cache_and_audio_rates_fall_back():
    used = usage("m", cache_read=1, cache_write=10, cache_write_long=100, audio_input=1000)
    assert price(used, price_list(card(input="1000000", output="7"))).usd == 1111


def test_reasoning_and_audio_output_are_billed_as_output_unless_they_have_rates():
    used = usage("m", reasoning=1, audio_output=10)
    assert price(used, price_list(card(input="7", output="1000000"))).usd == 11
    assert price(used, price_list(card(input="7", output="7", reasoning="2000000", audio_output="3000000"))).usd == 32


def test_the_replys_model_is_priced_and_own_rates_come_first():
    used = Usage(Tariff("azure-eu", "openai", "alias-2027-01-01", "alias"), Tokens(10**6))
    listed = [card("alias-2027-01-01", input="1", output="0"), card("alias", input="2", output="0")]
    own = replace(card("Alias", "azure-eu", input="3", output="0"), own=True)
    assert [price(used, price_list(*cards)).usd for cards in (listed, listed[1:], [*listed, own])] == [1, 2, 3]


def test_off_peak_rates_apply_by_the_time_of_the_request():
    used = usage("deepseek-v4-pro", "deepseek", input=10**6)
    monday_peak, monday_night = (datetime(2027, 1, 4, hour, tzinfo=UTC).timestamp() for hour in (2, 23))
    assert [price(BUNDLED.timed(used, at), BUNDLED).usd for at in (monday_peak, monday_night)] == [
        Decimal("1.32"),
        Decimal("0.66"),
    ]


tokens = st.builds(Tokens, *[st.integers(0, 10_000)] * 8)


@given(st.lists(tokens, min_size=1, max_size=6), st.none() | tokens)
def test_pricing_a_sum_equals_summing_the_prices(calls, side):
    side_calls = (SideCall("gpt-4o-mini", side),) if side else ()
    tariff = Tariff("openai", "openai", "gpt-5.6-sol", "", fees=(("web_search", 2),), side_calls=side_calls)
    usages = [Usage(tariff, call + (side or Tokens())) for call in calls]
    together = Usage(tariff, sum((used.tokens for used in usages), Tokens()))
    assert price(together, BUNDLED, requests=len(calls), prompt_tokens=1).usd == sum(
        price(used, BUNDLED).usd for used in usages
    )


def test_fees_and_side_calls_can_be_given_as_sums():
    # Each side call is of 200,000 tokens, under the model's long-context threshold, which their sum is over.
    side = SideCall("gpt-5.4", Tokens(400_000))
    used = called("gpt-4o", tokens=Tokens(1_400_000), fees=(("web_search", 3),), side_calls=(side,))
    assert price(used, BUNDLED, requests=2, prompt_tokens=1, extras_are_sums=True).usd == Decimal("3.53")


@given(st.decimals(-(10**9), 10**9, places=18))
def test_written_digits_are_exact_and_no_amount_displays_as_zero(amount):
    assert Decimal(digits(amount)) == amount
    assert "E" not in digits(amount)
    assert (display(amount) == "$0.00") == (amount == 0)


def test_the_bundled_snapshot_is_what_the_importer_makes_of_its_source():
    source = public_data("litellm-1.115.1-model_prices.json")
    assert write_cards([*TOOL_CARDS, *read_litellm(source.read_text())]) == bundled_cards()


def test_real_usages_price_to_the_published_figure():
    """That figure ignores Mistral's cached tokens and the fee of OpenAI's search models. Both are in the price list."""
    lines = [json.loads(line) for line in public_data("priced-usages.jsonl").read_text().splitlines()]
    for line in lines:
        names = line["endpoint"], line["provider"], line["model"]
        cost = price(reported(*names, line["usage"], line["request_model"], service_tier=line["service_tier"]), BUNDLED)
        ignored = cost.discount_usd if line["usage"].get("num_cached_tokens") else 0
        fee = Decimal("0.025") if "search-preview" in line["model"] else 0
        assert cost.usd == Decimal(line["usd"]) - ignored + fee, line["id"]
