"""Which rates a call gets: by its model's names, its address, its tools and the operator's own rates."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cache_app.upstream.addresses import modifiers_at, provider_at
from pricing_app.core.cost import Priced, price
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BUCKETS, Tariff, Tokens, Usage
from pricing_app.importers.detect import read_price_file
from pricing_app.snapshots.bundled import BUNDLED_NAME, bundled_cards
from tests.support.ledger import price_list
from tests.support.prices import listed

BUNDLED = PriceList(BUNDLED_NAME, bundled_cards())
COLUMNS = "provider,model,input_per_mtok,output_per_mtok,cache_read_per_mtok,cache_write_per_mtok,tier,per_call\n"
INPUT = Tokens(100_000)
CACHED = Tokens(10, cache_read=100_000, output=500)
SONNET = "anthropic/claude-sonnet-4-6"


def call(name, tokens=INPUT, asked=None, upstream=None, **terms):
    provider, model = name.split("/", 1)
    return Usage(Tariff(upstream or provider, provider, model, asked or model, **terms), tokens)


def own(rows, over=None):
    over = read_price_file(over.encode())[1] if over else BUNDLED
    return price_list(*over, *read_price_file(f"{COLUMNS}{rows}".encode())[1])


def usd(used, prices=BUNDLED):
    cost = price(used, prices)
    return str(cost.usd.normalize() + 0) if isinstance(cost, Priced) else cost.reason


@pytest.mark.parametrize(
    ("rows", "used", "expected"),
    [
        ("anthropic,claude-sonnet-4-6,2.7,13.5", call(SONNET, CACHED), "0.033777"),
        ("anthropic,claude-sonnet-4-6,2.7,13.5", call(SONNET, Tokens(cache_write=10**6, cache_write_long=10**6)), "8.775"),
        ("anthropic,claude-sonnet-4-6,2.7,13.5", call(SONNET, modifiers=("us",)), "0.297"),
        ("anthropic,claude-sonnet-4-6,2.7,13.5", call(SONNET, fees=(("web_search", 2),)), "0.29"),
        ("anthropic,claude-sonnet-4-6,2.7,13.5,0.1", call(SONNET, CACHED), "0.016777"),
        ("anthropic,claude-sonnet-4-6,3,15,,2.5", call(SONNET, Tokens(cache_write_long=10**6)), "4"),
        ("anthropic,claude-sonnet-4-6,0,0", call(SONNET, CACHED), "0"),
        ("anthropic,claude-sonnet-4-6,,,,,,0.5", call(SONNET), "0.8"),
        ("claude-eu,claude-sonnet-4-6,2.7,13.5", call(SONNET, CACHED, upstream="claude-eu"), "0.033777"),
        ("claude-eu,claude-sonnet-4-6,2.7,13.5", call(SONNET, CACHED), "0.03753"),
        ("claude-eu,prod,2.7,13.5", call(SONNET, CACHED, "prod", "claude-eu"), "0.033777"),
        ("openai,gpt-5.4,2.25,13.5", call("openai/gpt-5.4", Tokens(10**6, output=10**6)), "24.75"),
        ("openai,gpt-5.4,1.25,15", call("openai/gpt-5.4", Tokens(10**6, output=10**6)), "25"),
        ("openai,gpt-5.4,2.25,13.5", call("openai/gpt-5.4", tier="priority"), "0.45"),
        ("openai,gpt-5.4,2.25,13.5", call("openai/gpt-5.4", Tokens(10**6), tier="priority"), "no priority rate for openai/gpt-5.4 above 272,000 tokens"),
        ("openai,gpt-5.4,2.25,13.5\nopenai,gpt-5.4,4,24,,,priority", call("openai/gpt-5.4", CACHED, tier="priority"), "0.05204"),
        ("openai,gpt-5.4,2.25,13.5\nopenai,gpt-5.4,2,12,,,scale", call("openai/gpt-5.4", CACHED, tier="scale"), "0.02602"),
        ("openai,gpt-4o,2,8", call("openai/gpt-4o-2024-08-06", CACHED, "gpt-4o"), "0.10402"),
        ("openai,gpt-4o,2,8", call("openai/gpt-4o-2024-08-06", CACHED), "0.10402"),
        ("openai,gpt-4o,2,8", call("openai/gpt-4o-2031-01-01", CACHED, "gpt-4o"), "0.10402"),
        ("openai,gpt-4o,2,8", call("openai/gpt-4o-2024-05-13"), "0.5"),
        ("openai,gpt-5.6,4,24", call("openai/gpt-5.6-sol", asked="gpt-5.6"), "0.4"),
        ("anthropic,claude-opus-5,4,20", call(SONNET, asked="claude-opus-5"), "0.3"),
        ("azure,gpt-5-nano,0.04,0.32", call("azure_ai/gpt-5-nano"), "0.004"),
        ("local,llama,1,2", call("local/llama", CACHED), "0.10101"),
        ("local,llama,1,2,,3", call("local/llama", Tokens(cache_write_long=10**6)), "3"),
        ("local,llama,1,2", call("local/meta/Llama-9", asked="llama"), "0.1"),
        ("openai,gpt-next,1,2", call("openai/gpt-next", asked="gpt-4o"), "0.1"),
        ("perplexity,pplx-7b-online,0,0.14", call("perplexity/pplx-7b-online"), "0.0025"),
    ],
)  # fmt: skip
def test_own_rates_keep_the_lists_proportions(rows, used, expected):
    assert usd(used, own(rows)) == expected


def test_own_rates_keep_the_lists_off_peak_hours_and_sizes():
    prices, used = own("deepseek,deepseek-v4-pro,1,3"), call("deepseek/deepseek-v4-pro")
    peak, night = (datetime(2027, 1, 4, hour, tzinfo=UTC).timestamp() for hour in (2, 23))
    assert [usd(prices.timed(used, at), prices) for at in (peak, night)] == ["0.1", "0.05"]
    assert prices.card_for(used.tariff).max_output_tokens == 393_216


def test_an_announced_list_price_leaves_an_own_rate_as_typed():
    change = {"effective_at": "2027-01-01T00:00:00Z", "input_cost_per_token": 8e-6, "cache_read_input_token_cost": 2e-6}
    prices = own("openai,m,6,1", listed(m=(4, 1, {"scheduled_pricing": [change]})))
    used = prices.timed(call("openai/m", Tokens(10**6, 10**6)), datetime(2027, 2, 1, tzinfo=UTC).timestamp())
    assert usd(used, prices) == "7.5"


def test_a_free_model_gives_no_proportion():
    assert usd(call("openai/m", CACHED), own("openai,m,1,2", listed(m=(0, 0)))) == "0.10101"


def test_a_proportion_that_does_not_end_is_rounded_in_the_rate():
    prices = own("openai,m,2,1", listed(m=(3, 1, {"cache_read_input_token_cost": 1e-6})))
    [charge] = price(call("openai/m", Tokens(cache_read=3)), prices).charges
    assert (charge.quoted_usd, charge.usd) == (Decimal("0.666666666667"), Decimal("0.000002000000000001"))


_MODELS = [card for card in BUNDLED if card.tiers and "router" not in card.model]


@given(st.sampled_from(_MODELS), st.integers(0, 150), st.builds(Tokens, *[st.integers(0, 150_000)] * 8), st.data())
def test_a_discount_on_input_and_output_is_that_discount_on_every_token(model, percent, tokens, data):
    rates, share = model.tiers["standard"][0].usd_per_mtok, Decimal(percent) / 100
    [typed] = read_price_file(f"{COLUMNS}p,m,{rates['input'] * share:.20f},{rates['output'] * share:.20f}".encode())[1]
    model = replace(model, provider="p", model="m")
    period = data.draw(st.sampled_from(["", *(period.name for period in model.periods if period.windows)]))
    used = call("p/m", tokens, tier=data.draw(st.sampled_from(sorted(model.tiers))), period=period)
    at_list, at_own = price(used, price_list(model)), price(used, price_list(model, typed))
    assert isinstance(at_list, Priced) == isinstance(at_own, Priced)
    if isinstance(at_list, Priced) and rates["input"] and rates["output"]:
        before, after = (sum(c.usd for c in cost.charges if c.item in BUCKETS) for cost in (at_list, at_own))
        assert abs(after - before * share) <= before * Decimal("1e-10")


@pytest.mark.parametrize(
    ("name", "asked", "expected"),
    [
        ("openai/gpt-next", "gpt-4o", "no price for openai/gpt-next"),
        ("openai/gpt-4o-turbo", "gpt-4o", "no price for openai/gpt-4o-turbo"),
        ("openai/gpt-4o-8192", "gpt-4o", "no price for openai/gpt-4o-8192"),
        ("openai/gpt-4o-2031-01-01", "gpt-4o-2024-05-13", "no price for openai/gpt-4o-2031-01-01"),
        ("openai/gpt-4o-2031-01-01", "gpt-4o", "0.25"),
        ("openai/GPT-4o-0131", "gpt-4o", "0.25"),
        ("anthropic/claude-sonnet-4-6-20310101", "claude-sonnet-4-6", "0.3"),
        ("anthropic/claude-sonnet-4-5-1", "claude-sonnet-4-5", "no price for anthropic/claude-sonnet-4-5-1"),
        ("mistral/codestral-2901", "codestral-latest", "0.03"),
        ("azure_ai/gpt-5-nano", None, "0.005"),
        ("azure/claude-sonnet-4-6", None, "0.3"),
        ("gemini/models/gemini-2.5-flash", None, "0.03"),
        ("vertex_ai/gemini-2.5-flash", None, "0.03"),
        ("vertex_ai_beta/google/gemini-2.5-flash", None, "0.03"),
        ("vertex_ai/claude-sonnet-4-5@20250929", None, "0.3"),
        ("vertex_ai/claude-sonnet-4-5-20250929", "claude-sonnet-4-5@20250929", "0.3"),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", None, "0.3"),
        ("bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, "0.33"),
        ("bedrock/claude-sonnet-4-5-20250929", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "0.33"),
        ("bedrock/arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, "0.33"),
    ],
)  # fmt: skip
def test_a_reply_is_priced_as_the_model_that_it_names(name, asked, expected):
    assert usd(call(name, asked=asked)) == expected


@pytest.mark.parametrize(
    ("rows", "name", "asked", "expected"),
    [
        ("", "azure/gpt-5-nano-2025-08-07", "model-router", "0.019"),
        ("", "azure_ai/gpt-5-nano", "prod-model-router", "0.019"),
        ("", "azure/model-router", "model-router", "no price for azure/model-router"),
        ("", "azure/gpt-next", "model-router", "no price for azure/gpt-next"),
        ("azure,model-router,0.1,0", "azure/gpt-5-nano", "model-router", "0.015"),
        ("azure,model-router,1,4", "azure/gpt-5-nano", "model-router", "0.1"),
    ],
)
def test_azures_router_adds_its_fee_to_the_model_that_it_chose(rows, name, asked, expected):
    assert usd(call(name, asked=asked), own(rows) if rows else BUNDLED) == expected


def test_a_router_of_any_name_adds_its_fee_when_the_reply_shows_it():
    used = call("azure/gpt-5-nano", asked="prod", modifiers=("model_router",))
    assert (usd(used), usd(used, own("azure,prod,1,4"))) == ("0.019", "0.1")
    assert usd(call("openai/gpt-5-nano", modifiers=("model_router",))) == "no price for openai/model-router"


def test_a_qwen_cache_write_costs_a_quarter_more_than_input():
    prices = price_list(*read_price_file(listed(qwen9=(2, 8, {"litellm_provider": "dashscope"})).encode()).cards)
    assert usd(call("dashscope/qwen9", Tokens(cache_write=10**6)), prices) == "2.5"


@pytest.mark.parametrize(
    ("rows", "host", "name", "expected"),
    [
        ("", "eu.api.openai.com", "gpt-5.4", "0.275"),
        ("", "jp.api.openai.com", "gpt-5.4", "0.275"),
        ("", "eu.api.openai.com", "gpt-4o", "0.25"),
        ("", "gov.api.openai.com", "gpt-4o", "0.275"),
        ("", "us.api.x.ai", "grok-4.20", "no 'regional' rate for xai/grok-4.20"),
        ("", "us-east5-aiplatform.googleapis.com", "vertex_ai/claude-sonnet-4-6", "0.33"),
        ("", "bedrock-runtime.us-gov-west-1.amazonaws.com", "bedrock/anthropic.claude-sonnet-4-5-20250929-v1:0", "0.36"),
        ("", "bedrock-runtime.us-east-1.amazonaws.com", "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", "0.33"),
        ("", "a.openai.azure.us", "azure/gpt-5-nano", "no 'region:us-gov' rate for azure/gpt-5-nano"),
        ("openai,gpt-5.4,2,12", "eu.api.openai.com", "gpt-5.4", "0.22"),
        ("there,gpt-5.4,2,12", "eu.api.openai.com", "gpt-5.4", "0.2"),
        ("openai,unlisted,2,12", "eu.api.openai.com", "unlisted", "0.2"),
    ],
)  # fmt: skip
def test_a_regional_address_has_its_price_or_none(rows, host, name, expected):
    address = f"https://{host}/v1"
    name = name if "/" in name else f"{provider_at(address)}/{name}"
    used = call(name, upstream="there", modifiers=modifiers_at(address))
    assert usd(used, own(rows) if rows else BUNDLED) == expected


@pytest.mark.parametrize(
    ("name", "tool", "expected"),
    [
        ("openai/gpt-5.4", "web_search", "0.01"),
        ("openai/gpt-4o", "web_search", "0.01"),
        ("openai/gpt-4.1", "web_search", "0.01"),
        ("openai/gpt-4.1", "web_search_preview", "0.025"),
        ("openai/gpt-4o", "web_search_preview", "0.025"),
        ("openai/gpt-5.4", "web_search_preview", "0.01"),
        ("openai/gpt-4o-search-preview", "web_search", "0.025"),
        ("openai/gpt-5.4", "file_search", "0.0025"),
        ("openai/gpt-5.4", "container", "0.03"),
        ("openai/gpt-5.4", "container_1g", "0.03"),
        ("openai/gpt-5.4", "container_4g", "0.12"),
        ("anthropic/claude-haiku-4-5", "web_search", "0.01"),
        ("azure_ai/claude-haiku-4-5", "web_search", "0.01"),
        ("azure_ai/gpt-5-nano", "web_search_preview", "0.014"),
        ("xai/grok-4.20", "web_search", "0.005"),
        ("xai/grok-4.20", "code_execution", "0.005"),
        ("perplexity/sonar", "web_search", "0.008"),
        ("perplexity/sonar", "web_search_high", "0.012"),
    ],
)
def test_a_tools_fee_is_the_providers(name, tool, expected):
    assert usd(call(name, Tokens(), fees=((tool, 1),))) == expected


@pytest.mark.parametrize(("name", "tool"), [("xai/grok-4.20", "x_search"), ("openai/gpt-5.4", "image_generation")])
def test_a_tool_that_is_not_billed_by_the_call_has_no_fee(name, tool):
    assert price(call(name, fees=((tool, 1),)), BUNDLED).unpriced_fees == (tool,)


@pytest.mark.parametrize("tool", ["web_search", "web_search_preview"])
def test_the_operators_own_fee_comes_first(tool):
    assert usd(call("openai/gpt-4.1", Tokens(), fees=((tool, 2),)), own("openai,web_search,,,,,,0.004")) == "0.008"
