"""Logs of the clouds' formats are priced and replayed as the proxy would, and their misses are explained."""

import json
from decimal import Decimal

import pytest

from cache_app.providers import DIALECTS
from cache_app.rules.template import Template
from evidence_app.opportunities.request_diff import differences
from tests.support import clouds, replies
from tests.support.clouds import conversation, prompt
from tests.support.product import question

GENERATE, CONVERSE = DIALECTS["/models/{model}:generateContent"], DIALECTS["/model/{model}/converse"]
CLAUDE = {"anthropic_version": "v", "max_tokens": 400, "messages": question()["messages"]}
EVENTS = [
    {"contentBlockDelta": {"delta": {"text": "Hi"}}},
    {"messageStop": {"stopReason": "end_turn"}},
    {"metadata": {"usage": clouds.CONVERSE_USAGE}},
]


@pytest.mark.parametrize(
    ("path", "model", "request_", "response", "usd"),
    [
        (
            "https://r.openai.azure.com/openai/deployments/{}/chat/completions?api-version=1",
            "prod",
            question(),
            replies.chat(model="gpt-4o"),
            "0.0065",
        ),
        ("/v1beta/models/{}:generateContent", "gemini-2.5-flash", prompt(), clouds.generated(), "0.001235"),
        (
            "/u/g/v1/models/{}:streamGenerateContent",
            "gemini-2.5-flash",
            prompt(),
            clouds.generated_pieces(),
            "0.001235",
        ),
        (
            "/v1/projects/p/locations/us-east5/publishers/anthropic/models/{}:rawPredict",
            "claude-sonnet-4-6",
            CLAUDE,
            replies.message(model="claude-sonnet-4-6"),
            "0.009735",
        ),
        ("/model/{}/converse-stream", "us.anthropic.claude-sonnet-4-6", conversation(), EVENTS, "0.009735"),
        ("/openai/deployments/{}/audio/speech", "tts-1", {"input": "x" * 1000, "voice": "alloy"}, None, "0.015"),
        ("/model/{}/invoke", "us.anthropic.claude-sonnet-4-6", CLAUDE, replies.message(), "0.009735"),
    ],
)
def test_a_repeat_is_a_saving_and_another_model_in_the_path_is_not(simulate, path, model, request_, response, usd):
    lines = [
        {"timestamp": 1_800_000_000 + at, "path": path.format(name), "request": request_, "response": response}
        for at, name in enumerate([model, model, "other"])
    ]
    assert simulate(lines)["shadow_savings"]["usd"] == Decimal(usd)


def with_instructions(dialect, text, asked="What is a cache?"):
    if dialect is GENERATE:
        return prompt(asked, system_instruction={"parts": [{"text": text}]})
    return conversation(asked, system=[{"text": text}])


@pytest.mark.parametrize("dialect", [GENERATE, CONVERSE], ids=["gemini", "converse"])
def test_a_miss_is_explained_and_its_remedy_makes_it_match(dialect):
    def with_tools(*names):
        if dialect is GENERATE:
            return prompt(tools=[{"functionDeclarations": [{"name": name} for name in names]}])
        return conversation(toolConfig={"tools": [{"toolSpec": {"name": name}} for name in names]})

    config = "generationConfig" if dialect is GENERATE else "inferenceConfig"
    pairs = {
        "volatile_text": [with_instructions(dialect, f"It is 2027-01-04T10:0{minute}:00Z.") for minute in (1, 2)],
        "tool_order": [with_tools("a", "b"), with_tools("b", "a")],
        "parameter": [with_tools("a") | {config: {"stopSequences": [stop], "temperature": 0}} for stop in "xy"],
    }
    for cause, pair in pairs.items():
        [found] = differences(*pair, dialect)
        assert (found.cause, found.remedy.apply(pair[0]).request) == (cause, found.remedy.apply(pair[1]).request)
    [found] = differences({config: {"temperature": 0}}, {config: {"temperature": 1}}, dialect)
    assert found.remedy is None


@pytest.mark.parametrize("dialect", [GENERATE, CONVERSE], ids=["gemini", "converse"])
def test_retrieved_context_is_told_from_the_question(dialect):
    template = Template("Question: (.*)", ("(?s)<context>(.*)</context>",), context_in_tool_results=True)
    one, other = (
        template.split(dialect, with_instructions(dialect, f"Use <context>{text}</context>", f"Question: {asked}"))
        for text, asked in (("Article one.", "Why?"), ("Article two.", "How?"))
    )
    assert (one.text, one.passages, one.rest) == ("Why?", [b"Article one."], other.rest)

    request, result = with_instructions(dialect, "Search first.", "Question: Why?"), {"result": "Article three."}
    if dialect is GENERATE:
        request["contents"] += [
            {"role": "model", "parts": [{"functionCall": {"name": "search"}}]},
            {"parts": [{"functionResponse": {"name": "search", "response": result}}]},
        ]
    else:
        request["messages"] += [
            {"role": "assistant", "content": [{"toolUse": {"name": "search"}}]},
            {"role": "user", "content": [{"toolResult": {"content": [{"json": result}]}}]},
        ]
    assert "Article three." in json.dumps([passage.decode() for passage in template.split(dialect, request).passages])
