"""Tokens that have rates of their own within a bucket, calls that are billed by something else, and batches."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_app.simulation.prices import bundled_with
from pricing_app.core.cost import Unpriced, price
from pricing_app.core.usage import Tariff, Tokens, Usage

LISTED = bundled_with(None)[0]
HEADER = "provider,model,input_per_mtok,output_per_mtok,per_call\n"


def used(model, tokens=None, provider="openai", tier="standard", **fees):
    return Usage(Tariff(provider, provider, model, model, tier, fees=tuple(sorted(fees.items()))), tokens or Tokens())


def with_own(row):
    return bundled_with(f"{HEADER}{row}".encode())[0]


@pytest.mark.parametrize(
    ("usage", "prices", "usd"),
    [
        (used("gemini-2.5-flash-image", Tokens(output=1300), "gemini", image_output=1290), LISTED, "0.038725"),
        (
            used("gemini-2.5-flash-image", Tokens(output=1300), "gemini", image_output=1290),
            with_own("gemini,gemini-2.5-flash-image,0.15,1.25,"),
            "0.0193625",
        ),
        (used("gemini-2.5-flash", Tokens(output=1300), "gemini", image_output=1290), LISTED, None),
        (used("my-painter", Tokens(output=1000), image_output=1000), with_own("openai,my-painter,1,2,"), "0.002"),
        (used("whisper-1", audio_second=60), LISTED, "0.006"),
        (used("whisper-1", audio_second=60), with_own("openai,whisper-1,,,0.00005"), "0.003"),
        (used("whisper-1", Tokens(100)), LISTED, None),
        (used("gpt-4o-mini", audio_second=60), LISTED, None),
        (used("rerank-v3.5", Tokens(100), "cohere"), LISTED, None),
        (used("claude-haiku-4-5", Tokens(cache_write_long=10**6), "anthropic", "batch"), LISTED, "1"),
        (used("gpt-4o-mini", Tokens(10**6), tier="batch"), with_own("openai,gpt-4o-mini,0.12,0.48,"), "0.06"),
        (used("gpt-4", Tokens(10**6), tier="batch"), LISTED, None),
    ],
)
def test_the_price(usage, prices, usd):
    cost = price(usage, prices)
    assert (None if isinstance(cost, Unpriced) else cost.usd) == (usd and Decimal(usd))


def test_cached_audio_is_discounted_from_the_rate_of_audio():
    cost = price(used("gemini-2.5-flash", Tokens(cache_read=10**6), "gemini", cached_audio=10**6), LISTED)
    assert (cost.usd, cost.discount_usd) == (Decimal("0.1"), Decimal("0.9"))


@given(st.integers(1, 10**5), st.integers(0, 10**5), st.integers(1, 10**5), st.integers(1, 1000))
def test_each_token_is_charged_once_and_a_sum_costs_what_its_calls_do(seen, text, drawn, calls):
    one = used("gpt-image-1.5", Tokens(seen + text, output=drawn), image_input=seen, image_output=drawn)
    cost = price(one, LISTED)
    assert sum(charge.count for charge in cost.charges) == seen + text + drawn
    assert price(Usage(one.tariff, one.tokens * calls), LISTED, requests=calls).usd == cost.usd * calls
