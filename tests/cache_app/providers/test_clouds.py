"""What the readers make of Gemini's and Bedrock's replies, where no recording shows it."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cache_app.providers import DIALECTS, PROVIDERS
from cache_app.providers.errors import ProxyError
from cache_app.providers.provider import Secret
from cache_app.upstream.target import Target, url_of
from pricing_app.core.usage import Tokens
from tests.support import clouds, replies
from tests.support.clouds import conversation, conversed, generated, prompt
from tests.support.product import CHAT, MESSAGES, question
from tests.support.reading import read, reader, tariff

GENERATE, CONVERSE = "/models/{model}:generateContent", "/model/{model}/converse"
JSON_ONLY = {"generation_config": {"response_mime_type": "application/json"}}


@pytest.mark.parametrize(
    ("path", "request_", "reply", "flaw"),
    [
        (GENERATE, prompt(), generated(finish_reason="MAX_TOKENS"), "cut_short"),
        (GENERATE, prompt(generationConfig={"max_output_tokens": 5}), generated(finish_reason="MAX_TOKENS"), None),
        (GENERATE, prompt(), generated(finish_reason="RECITATION"), "refused"),
        (GENERATE, prompt(), generated(finish_reason="CONTINUATION"), "unfinished_reply"),
        (GENERATE, prompt(), {"promptFeedback": {"blockReason": "SAFETY"}}, "refused"),
        (GENERATE, prompt(), generated([{"text": "Hm.", "thought": True}]), "empty_reply"),
        (GENERATE, prompt(**JSON_ONLY), generated('{"a": '), "invalid_json_reply"),
        (GENERATE, prompt(), generated([{"functionCall": {"name": "f", "args": {}}}]), None),
        (CONVERSE, conversation(), conversed(stop_reason="malformed_tool_use"), "unfinished_reply"),
        (CONVERSE, conversation(), conversed(stop_reason="content_filtered"), "refused"),
        (
            CONVERSE,
            conversation(outputConfig={"textFormat": {"type": "json_schema"}}),
            conversed("No."),
            "invalid_json_reply",
        ),
        (
            CHAT,
            question(),
            [*replies.chat_stream()[:-1], replies.chunk(x_groq={"error": "over_capacity"}), replies.DONE],
            "upstream_error",
        ),
    ],
)
def test_only_a_usable_answer_is_stored(path, request_, reply, flaw):
    assert read(path, reply, request_).flaw == flaw


def test_a_gemini_stream_is_whole_only_at_a_finish_reason_and_the_connections_end():
    events = clouds.generated_stream("Three whole words")
    broken, cut, whole = (reader(GENERATE, some, prompt()) for some in (events, events[:-1], events))
    cut.read_end()
    whole.read_end()
    assert [one.reply().flaw for one in (broken, cut)] == ["unfinished_reply"] * 2
    assert (cut.reply().usage, cut.estimate().tokens.input, whole.reply().text) == (None, 1200, "Three whole words")


@pytest.mark.parametrize(
    ("usage", "tokens", "fees"),
    [
        ({"thoughtsTokenCount": 50, "totalTokenCount": 1600}, Tokens(1200, output=350, reasoning=50), ()),
        ({"thoughtsTokenCount": 50}, Tokens(1200, output=300, reasoning=50), ()),
        ({"toolUsePromptTokenCount": 70}, Tokens(1270, output=350), ()),
        (
            {"candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 300}]},
            Tokens(1200, output=350),
            (("image_output", 300),),
        ),
        (
            {
                "cachedContentTokenCount": 500,
                "cacheTokensDetails": [{"modality": 4, "tokenCount": 100}],
                "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 400}],
            },
            Tokens(400, 500, audio_input=300, output=350),
            (("cached_audio", 100),),
        ),
    ],
)
def test_each_of_geminis_tokens_is_counted_once(usage, tokens, fees):
    found = read(GENERATE, generated(usage=clouds.GEMINI_USAGE | usage), prompt()).usage
    assert (found.tokens, found.tariff.fees) == (tokens, fees)


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-flash", 1), ("gemini-3.5-flash", 2)])
def test_search_is_billed_by_the_prompt_or_by_the_query_and_what_it_fetched_is_free(model, searches):
    reply = generated(
        model=model,
        usage=clouds.GEMINI_USAGE | {"toolUsePromptTokenCount": 70},
        groundingMetadata={"webSearchQueries": ["a", "b", ""]},
    )
    found = read(GENERATE, reply, prompt(tools=[{"google_search": {}}])).usage
    assert (found.tariff.fees, found.tokens.input) == ((("web_search", searches),), 1200)


def test_converse_splits_writes_by_lifetime_and_is_priced_as_the_model_that_a_router_chose():
    usage = clouds.CONVERSE_USAGE | {
        "cacheWriteInputTokens": 90,
        "cacheDetails": [{"ttl": "1h", "inputTokens": 60}, {"ttl": "5m", "inputTokens": 30}],
    }
    reply = conversed(
        usage=usage, serviceTier={"type": "flex"}, trace={"promptRouter": {"invokedModelId": clouds.NOVA}}
    )
    found = read(CONVERSE, reply, conversation(), tariff("bedrock", "a-router")).usage
    assert (found.tokens, found.tariff.model, found.tariff.tier) == (
        Tokens(1200, 0, 30, 60, output=350),
        clouds.NOVA,
        "flex",
    )


@pytest.mark.parametrize("tool", ["wait_20261001", "browser_toolset_20260801"])
def test_anthropics_wait_and_browser_tools_run_on_the_client(tool):
    assert DIALECTS[MESSAGES].cacheability(question(tools=[{"type": tool}])).bypass is None


@pytest.mark.parametrize(
    ("location", "host"),
    [
        ("global", "aiplatform"),
        ("eu", "aiplatform.eu.rep"),
        ("us-east5", "us-east5-aiplatform"),
        ("a.example%2F", "aiplatform"),
    ],
)
def test_vertexs_host_follows_the_location(location, host):
    account = Target("v", "vertex", "vertex_ai", "https://aiplatform.googleapis.com", "").callers_account(
        "", Secret.STORED
    )
    assert (
        url_of(account, f"/v1/projects/p/locations/{location}/publishers/google/models/m:predict").host
        == f"{host}.googleapis.com"
    )


NAMES = """contents parts text role tools toolConfig messages content toolUse toolResult generationConfig inferenceConfig
    functionCall functionResponse fileData fileUri requests instances input prompt documents file candidates usage output
    usageMetadata results data type additionalModelRequestFields anthropic_version inlineData image n params items""".split()  # noqa: SIM905
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**70) | st.sampled_from(["", "user", "x"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=3),
    max_leaves=10,
)
bodies = st.dictionaries(st.sampled_from(NAMES), values, max_size=4)
EVERY_DIALECT = {id(one): one for provider in PROVIDERS.values() for one in provider.routes.values()}.values()


@given(bodies, bodies)
def test_no_shape_of_request_or_reply_breaks_a_dialect(request_, reply):
    request_ |= {"model": "m"}
    for dialect in (one.narrowed(request_) for one in EVERY_DIALECT):
        with suppress(ProxyError):
            dialect.parameters_of(request_), dialect.cacheability(request_), dialect.question(request_)
            dialect.tool_turn(request_), dialect.likely_fees(request_), dialect.ample_usage(request_, tariff("p", "m"))
            assert dialect.estimate_input(request_) >= 0
            if dialect.reader and dialect.is_billed:
                (made := dialect.reader(request_, tariff("p", "m"))).read_body(replies.dumps(reply))
                assert (
                    min((made.reply().usage or made.estimate()).tokens.prompt, made.estimate().tokens.completion) >= 0
                )
