"""What a reply is billed for besides its tokens, and which of its tokens are not billed."""

from decimal import Decimal

import pytest

from pricing_app.core.cost import Unpriced, price
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tariff
from pricing_app.snapshots.bundled import BUNDLED_NAME, bundled_cards
from tests.support import replies
from tests.support.product import CHAT, MESSAGES, RESPONSES, question
from tests.support.reading import read, tariff

PRICES = PriceList(BUNDLED_NAME, bundled_cards())
# $10 and $50 a million tokens, and $5 and $25.
FIRST, SECOND = "claude-fable-5", "claude-opus-4-8"
TEXT = {"type": "text", "text": "An answer."}


def cost(content, path=MESSAGES, provider="anthropic", model=FIRST):
    return price(read(path, content, tariff=tariff(provider, model)).usage, PRICES)


def test_a_gateways_cache_reads_are_billed_as_such():
    usage = {"prompt_tokens": 50_000, "completion_tokens": 100, "cache_read_input_tokens": 48_000}
    assert cost(replies.chat(model="claude-sonnet-4-6", usage=usage), CHAT).usd == Decimal("0.0219")


def test_output_images_are_not_billed_as_text():
    usage = replies.USAGE | {"completion_tokens_details": {"image_tokens": 300}}
    assert "image_tokens" in cost(replies.chat(usage=usage), CHAT, "openai", "gpt-4o-mini").reason


@pytest.mark.parametrize(
    ("asked", "more"), [("auto", {}), ("production", {"model_selection_details": {"routing_trace": []}})]
)
def test_azures_router_adds_its_rate_under_another_name(asked, more):
    routed = cost(replies.chat() | more, CHAT, "azure", asked).usd
    assert routed - cost(replies.chat(), CHAT, "azure", "gpt-4o-mini").usd == Decimal("0.000168")


def test_azures_router_adds_its_own_rate():
    # 1,200 tokens at $0.14 a million.
    routed = cost(
        replies.chat() | {"model_selection_details": {"routing_trace": []}}, CHAT, "azure", "model-router"
    ).usd
    assert routed - cost(replies.chat(), CHAT, "azure", "gpt-4o-mini").usd == Decimal("0.000168")


def refusal(category, content=(), output_tokens=0):
    usage = {"input_tokens": 100_000, "output_tokens": output_tokens}
    details = {"type": "refusal", "category": category}
    return replies.message(model=FIRST, usage=usage, stop_reason="refusal", stop_details=details, content=list(content))


def streamed(message, first_model=FIRST):
    start = message | {"model": first_model, "content": [], "stop_reason": None, "stop_details": None}
    events = [replies.event("message_start", message=start | {"usage": {"input_tokens": 100_000, "output_tokens": 0}})]
    for index, block in enumerate(message["content"]):
        events += [replies.event("content_block_start", index=index, content_block=block)]
        events += [replies.event("content_block_stop", index=index)]
    delta = {field: message.get(field) for field in ("stop_reason", "stop_details")}
    return [*events, replies.event("message_delta", delta=delta, usage=message["usage"]), replies.event("message_stop")]


def fallback(category, declined_output=0):
    block = {"type": "fallback", "from": {"model": FIRST}, "to": {"model": SECOND}, "trigger": {"category": category}}
    counts = {"input_tokens": 100_000, "output_tokens": 1000}
    declined = {"type": "message", "model": FIRST, "input_tokens": 100_000, "output_tokens": declined_output}
    usage = counts | {"iterations": [declined, counts | {"type": "fallback_message", "model": SECOND}]}
    return replies.message(model=SECOND, usage=usage, content=[block, TEXT])


def both_decline():
    message = fallback("bio")
    message["usage"]["output_tokens"] = message["usage"]["iterations"][1]["output_tokens"] = 0
    return message | {
        "content": message["content"][:1],
        "stop_reason": "refusal",
        "stop_details": {"category": "cyber"},
    }


def sticky():
    message = fallback(None)
    del message["usage"]["iterations"][0], message["content"][0]
    return message


@pytest.mark.parametrize("form", [dict, streamed])
@pytest.mark.parametrize(
    ("message", "usd"),
    [
        *((refusal(category), "0") for category in ("cyber", "cryptanalysis", "general_harms", None)),
        *((refusal(category), "1") for category in ("bio", "frontier_llm", "reasoning_extraction")),
        (refusal("cyber", [TEXT], 2), "1.0001"),
        (refusal("cyber", [], 200), "1.01"),
        (fallback("cyber"), "0.525"),
        (fallback("bio"), "1.525"),
        (fallback("cyber", declined_output=200), "1.535"),
        (both_decline(), "1"),
        (sticky(), "0.525"),
    ],
)
def test_refusals_and_fallbacks_are_billed_as_anthropic_says(form, message, usd):
    assert cost(form(message)).usd == Decimal(usd)


@pytest.mark.parametrize("message", [refusal("not_invented_yet"), fallback("not_invented_yet")])
def test_a_refusal_in_a_new_category_is_unpriced(message):
    assert isinstance(cost(message), Unpriced)


SEARCH = {"type": "web_search_call", "action": {"type": "search"}}
PAGE = {"type": "web_search_call", "action": {"type": "open_page"}}
PYTHON = {"type": "code_interpreter_call", "container_id": "cntr_1"}
SHELL = {"type": "shell_call", "environment": {"type": "container_reference", "container_id": "cntr_2"}}


@pytest.mark.parametrize(
    ("tool", "items", "fees"),
    [
        ({"type": "web_search"}, [SEARCH, PAGE, SEARCH], {"web_search": 2}),
        ({"type": "web_search_preview_2025_03_11"}, [SEARCH], {"web_search_preview": 1}),
        ({"type": "file_search"}, [{"type": "file_search_call"}], {"file_search": 1}),
        ({"type": "image_generation"}, [{"type": "image_generation_call"}], {"image_generation": 1}),
        ({"type": "code_interpreter", "container": {"type": "auto"}}, [PYTHON, PYTHON], {"container": 1}),
        ({"type": "code_interpreter", "container": {"memory_limit": "4g"}}, [PYTHON], {"container_4g": 1}),
        ({"type": "code_interpreter", "container": "cntr_1"}, [PYTHON], {}),
        ({"type": "shell", "environment": {"type": "container_auto"}}, [SHELL], {"container": 1}),
        ({"type": "shell", "environment": {"memory_limit": "16g"}}, [SHELL], {"container_16g": 1}),
        ({"type": "shell", "environment": SHELL["environment"]}, [SHELL], {}),
        ({"type": "shell", "environment": {"type": "local"}}, [{"type": "shell_call"}], {}),
    ],
)
def test_a_responses_tools_are_counted(tool, items, fees):
    assert dict(read(RESPONSES, replies.response(output=items), {"tools": [tool]}).usage.tariff.fees) == fees


def test_a_container_that_an_earlier_turn_may_have_paid_for_is_an_unpriced_fee():
    request = {"previous_response_id": "resp_0", "tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}
    usage = read(RESPONSES, replies.response(output=[PYTHON]), request, tariff("openai", "gpt-4o-mini")).usage
    cost = price(usage, PRICES)
    assert (cost.usd, cost.unpriced_fees) == (Decimal("0.00039"), ("container_maybe_reused",))


@pytest.mark.parametrize(("item", "usd"), [(SEARCH, "0.01"), (SHELL, "0.03"), ({"type": "file_search_call"}, "0.0025")])
def test_a_tools_fee_is_added_to_the_tokens(item, usd):
    # 1,200 tokens at $2 a million and 350 at $8.
    content = replies.response(model="gpt-4.1", output=[item])
    assert cost(content, RESPONSES, "openai", "gpt-4.1").usd == Decimal("0.0052") + Decimal(usd)


def test_xais_own_counts_are_used_and_a_new_tool_keeps_its_name():
    calls = {"web_search_calls": 2, "x_search_calls": 3, "code_interpreter_calls": 1, "mcp_calls": 4, "map_calls": 1}
    usage = replies.response()["usage"] | {"num_server_side_tools_used": 11, "server_side_tool_usage_details": calls}
    served = read(RESPONSES, replies.response(usage=usage, output=[SEARCH, PYTHON])).usage.tariff
    assert (dict(served.fees), served.modifiers) == (
        {"web_search": 2, "x_search": 3, "code_execution": 1, "map": 1},
        (),
    )


def test_a_search_models_fee_follows_its_context_size():
    request, model = question(web_search_options={"search_context_size": "high"}), "gpt-4o-search-preview"
    served = read(CHAT, replies.chat(model=model), request, Tariff("u", "openai", model, model)).usage.tariff
    assert served.fees == (("web_search_high", 1),)


@pytest.mark.parametrize(
    ("fields", "more"),
    [({"plugins": [{"id": "web"}]}, {}), ({}, {"server_tool_use_details": {"tool_calls_executed": 1}})],
)
def test_a_tool_that_shows_only_in_the_reported_cost_makes_that_the_price(fields, more):
    content = replies.chat(usage=replies.USAGE | more | {"cost": 0.02})
    usage = read(CHAT, content, question(**fields), tariff("openai", "gpt-4o-mini")).usage
    assert price(usage, PRICES).usd == Decimal("0.02")
