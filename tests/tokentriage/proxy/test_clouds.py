"""Azure, Gemini, Vertex and Bedrock through a running server: keys, prices, budgets, tiers and what may be named."""

import json
from decimal import Decimal
from urllib.parse import quote

import pytest

from tests.support import clouds, replies
from tests.support.clouds import NOVA, conversation, prompt, upstream
from tests.support.product import question, status
from tests.support.provider import Script

VERTEX = "/v1/projects/p/locations/global/publishers"
# For each: its format, its path with a place for the model, two models, and a request made from a text.
CALLS = {
    "azure": (
        "azure",
        "/openai/deployments/{}/chat/completions?api-version=2024-10-21",
        "gpt-4o",
        "gpt-4o-mini",
        lambda text: question(text, "gpt-4o"),
    ),
    "gemini": ("gemini", "/v1beta/models/{}:generateContent", "gemini-2.5-flash", "gemini-2.5-pro", prompt),
    "gemini, with no role": (
        "gemini",
        "/v1/models/{}:streamGenerateContent?alt=sse",
        "gemini-2.5-flash",
        "gemini-2.5-pro",
        lambda text: {"contents": [{"parts": [{"text": text}]}]},
    ),
    "vertex": ("vertex", VERTEX + "/google/models/{}:generateContent", "gemini-2.5-flash", "gemini-2.5-pro", prompt),
    "claude on vertex": (
        "vertex",
        VERTEX + "/anthropic/models/{}:rawPredict",
        "claude-sonnet-4-6",
        "claude-haiku-4-5@20251001",
        lambda text: {"messages": question(text)["messages"], "max_tokens": 400},
    ),
    "converse": ("bedrock", "/model/{}/converse-stream", NOVA, "us.amazon.nova-lite-v1:0", conversation),
    "invoke": (
        "bedrock",
        "/model/{}/invoke",
        clouds.CLAUDE_ON_BEDROCK,
        "anthropic.claude-sonnet-4-6",
        lambda text: {"anthropic_version": "v", "messages": question(text)["messages"], "max_tokens": 400},
    ),
}
each_call = pytest.mark.parametrize(("format", "path", "model", "other", "body"), CALLS.values(), ids=CALLS)


@each_call
def test_the_model_in_the_path_decides_the_entry_and_what_a_key_may_use(
    product, tenant, provider, format, path, model, other, body
):
    path = upstream(product, provider, format) + path
    sent = [tenant.send(body("Hello"), path.format(name)) for name in (model, other, model, other)]
    assert list(map(status, sent)) == ["miss", "miss", "hit", "hit"]
    assert sent[0].content == sent[2].content != sent[1].content == sent[3].content
    assert [product.row(response)["model"] for response in sent[:2]] == [model, other]
    limited = tenant.colleague(allowed_models=[model])
    assert [limited.send(body("Hello"), path.format(name)).status_code for name in (model, other)] == [200, 403]


@each_call
def test_a_similar_question_is_served(product, tenant, provider, format, path, model, other, body):
    path = upstream(product, provider, format) + path.format(model)
    tenant.rule(semantic="serve", threshold=0.8)
    first, similar, unlike = (
        tenant.send(body(text), path)
        for text in ("How do I reset my password?", "How can I reset my password?", "Where is my parcel?")
    )
    assert (similar.headers.get("x-tt-cache-kind"), similar.content, status(unlike)) == (
        "semantic",
        first.content,
        "miss",
    )


@each_call
def test_a_budget_refuses_in_the_callers_format(product, tenant, provider, format, path, model, other, body):
    path = upstream(product, provider, format) + path.format(model)
    spender = tenant.colleague(budget={"usd": 0.0001})
    first, refused, again = (spender.send(body(text), path) for text in ("One", "Two", "One"))
    assert (first.status_code, refused.status_code, status(again)) == (200, 429, "hit")
    error = refused.json()
    if format == "bedrock":
        assert (error.keys(), refused.headers["x-amzn-errortype"]) == ({"message"}, "ServiceQuotaExceededException")
    elif "/google/" in path or format == "gemini":
        assert (error["error"]["code"], error["error"]["status"]) == (429, "RESOURCE_EXHAUSTED")
    assert "is used up" in error.get("error", error)["message"]


def test_the_providers_cache_is_a_discount(product, tenant, provider):
    provider.will(clouds.generated(usage=clouds.GEMINI_USAGE | {"cachedContentTokenCount": 1000}))
    provider.will(
        clouds.conversed(
            usage={
                "inputTokens": 200,
                "cacheReadInputTokens": 1000,
                "cacheReadInputTokenCount": 1000,
                "outputTokens": 350,
            }
        )
    )
    rows = [
        product.row(
            tenant.send(prompt(), upstream(product, provider, "gemini") + "/v1/models/gemini-2.5-flash:generateContent")
        ),
        product.row(
            tenant.send(
                conversation(), upstream(product, provider, "bedrock") + f"/model/{clouds.CLAUDE_ON_BEDROCK}/converse"
            )
        ),
    ]
    assert [(row["usage"]["input_tokens"], row["cost"]["usd"], row["provider_discount"]["usd"]) for row in rows] == [
        (1200, Decimal("0.000965"), Decimal("0.00027")),
        (1200, Decimal("0.006765"), Decimal("0.00297")),
    ]


def test_names_are_priced_as_what_the_upstream_says_they_are(product, tenant, provider):
    profile = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
    bedrock = upstream(product, provider, "bedrock", models={profile: clouds.CLAUDE_ON_BEDROCK})
    row = product.row(tenant.send(conversation(), f"{bedrock}/model/{quote(profile, safe='')}/converse"))
    assert (row["model"], row["served_model"], row["cost"]["usd"]) == (
        profile,
        clouds.CLAUDE_ON_BEDROCK,
        Decimal("0.009735"),
    )
    assert provider.calls[0].raw_path == f"/model/{quote(profile, safe='')}/converse"

    azure = upstream(product, provider, "azure", models={"world": "gpt-4o", "europe": "eu/gpt-4o"})
    provider.answer = lambda call: Script(replies.chat(model="gpt-4o-2024-08-06"))
    costs = [
        product.row(tenant.send(question(), f"{azure}/openai/deployments/{name}/chat/completions"))["cost"]["usd"]
        for name in ("world", "europe")
    ]
    assert costs == [Decimal("0.0065"), Decimal("0.00715")]


def test_a_location_on_vertex_has_its_uplift(product, tenant, provider):
    path = (
        upstream(product, provider, "vertex")
        + "/v1/projects/p/locations/{}/publishers/anthropic/models/claude-sonnet-4-6:rawPredict"
    )
    body = {"messages": question()["messages"], "max_tokens": 400}
    assert [product.row(tenant.send(body, path.format(place)))["cost"]["usd"] for place in ("global", "us-east5")] == [
        Decimal("0.00885"),
        Decimal("0.009735"),
    ]


def test_a_key_in_the_query_is_neither_forwarded_nor_part_of_the_entry(product, tenant, provider):
    path = upstream(product, provider, "gemini") + "/v1/models/gemini-2.5-flash:streamGenerateContent"
    tenant.rule(scope="project")
    sent = [
        product.http.post(f"{path}?alt=sse&key={caller.key}", json=prompt()) for caller in (tenant, tenant.colleague())
    ]
    assert list(map(status, sent)) == ["miss", "hit"]
    assert (provider.calls[0].query, provider.calls[0].headers["x-goog-api-key"]) == ("alt=sse", "gemini-secret")
    assert tenant.key not in product.log


def test_a_stream_that_is_one_json_array_is_relayed_and_ends_as_one_when_it_breaks(product, tenant, provider):
    path = upstream(product, provider, "gemini") + "/v1/models/gemini-2.5-flash:streamGenerateContent"
    whole = json.dumps(clouds.generated_pieces('A "quoted} {answer\\'), indent=2).encode()
    pieces = [whole[start : start + 50] for start in range(0, len(whole), 50)]
    provider.will(pieces[:-3], headers={"content-type": "application/json"}, reset=True)
    provider.will(pieces, headers={"content-type": "application/json"})
    broken, first, second = (tenant.send(prompt(), path) for _ in range(3))
    assert (broken.json()[-1]["error"]["code"], product.row(broken)["usage"]["source"]) == (502, "estimated")
    assert (first.content, second.content, status(second)) == (whole, whole, "hit")
    assert product.row(first)["usage"]["total_tokens"] == 1550


def test_bedrocks_own_headers_are_forwarded_and_keyed(product, tenant, provider):
    path, body = upstream(product, provider, "bedrock") + "/model/m/invoke", CALLS["invoke"][4]("Hello")
    tiers = [{}, {"x-amzn-bedrock-service-tier": "flex"}, {"x-amzn-bedrock-guardrailidentifier": "g"}]
    assert [status(tenant.send(body, path, headers)) for headers in tiers * 2] == [
        "miss",
        "miss",
        "bypass",
        "hit",
        "hit",
        "bypass",
    ]
    assert provider.calls[1].headers["x-amzn-bedrock-service-tier"] == "flex"


@pytest.mark.parametrize(
    ("format", "path", "body"),
    [
        ("gemini", "/v1/models/m:generateContent", prompt(cached_content="cachedContents/1")),
        ("gemini", "/v1/models/m:countTokens", {"generateContentRequest": prompt(cachedContent="cachedContents/1")}),
        ("gemini", "/v1/models/m:generateContent", prompt(tools=[{"fileSearch": {"fileSearchStoreNames": ["s"]}}])),
        (
            "vertex",
            VERTEX + "/google/models/m:generateContent",
            {"contents": {"parts": {"file_data": {"file_uri": "gs://b/f"}}}},
        ),
        (
            "bedrock",
            "/model/m/converse",
            {
                "messages": [
                    {"role": "user", "content": [{"document": {"source": {"s3Location": {"uri": "s3://b/f"}}}}]}
                ]
            },
        ),
        (
            "vertex",
            "/v1/projects/p/locations/global/endpoints/openapi/chat/completions",
            question([{"type": "image_url", "image_url": {"url": "gs://b/f"}}]),
        ),
        (
            "vertex",
            "/v1/projects/p/locations/global/endpoints/openapi/chat/completions",
            question([{"type": "input_audio", "input_audio": {"data": "gs://b/f"}}]),
        ),
        ("bedrock", "/model/arn:aws:bedrock:us-east-1:1:prompt%2FP/converse", {}),
    ],
)
def test_state_in_the_shared_account_needs_the_projects_permission(product, tenant, provider, format, path, body):
    path = upstream(product, provider, format) + path
    assert (tenant.send(body, path).status_code, provider.calls) == (403, [])
    assert status(product.tenant(allow_provider_state=True).send(body, path)) == "bypass"


@pytest.mark.parametrize(
    ("format", "path"),
    [
        ("bedrock", "/model/..%2F..%2Fguardrail%2Fg/converse"),
        ("bedrock", "/model/%2E%2E/invoke"),
        ("azure", "/openai/deployments/%2E%2E/chat/completions"),
        ("gemini", "/v1beta/cachedContents"),
        ("gemini", "/v1beta/models/imagen-4.0-generate-001:predict"),
        ("gemini", "/v1/chat/completions"),
        ("openai", "/v1/models/m:generateContent"),
    ],
)
def test_a_path_outside_the_upstreams_format_is_not_sent(product, tenant, provider, format, path):
    refused = tenant.send(path=upstream(product, provider, format) + path)
    assert (refused.status_code, product.row(refused)["error"], provider.calls) == (404, "not_proxied", [])


@pytest.mark.parametrize(
    ("version", "asks"), [("2024-02-01", False), ("2024-10-21", True), ("2025-04-01-preview", True)]
)
def test_azure_is_asked_for_a_streams_usage_only_in_versions_that_have_it(product, tenant, provider, version, asks):
    tenant.send(
        question(stream=True),
        upstream(product, provider, "azure") + f"/openai/deployments/d/chat/completions?api-version={version}",
    )
    assert ("stream_options" in provider.calls[0].json) == asks


def test_geminis_list_of_models_has_no_empty_page_for_a_limited_key(product, tenant, provider):
    for number, name in enumerate(["gemini-2.5-flash", "other", "another"], 1):
        provider.will(
            {"models": [{"name": f"models/{name}"}]} | ({"nextPageToken": f"page-{number}"} if number < 3 else {})
        )
    listed = tenant.colleague(allowed_models=["gemini-*"]).send(
        b"", upstream(product, provider, "gemini") + "/v1beta/models", method="GET"
    )
    assert listed.json() == {"models": [{"name": "models/gemini-2.5-flash"}]}
    assert provider.calls[2].query == "pageToken=page-2"


def test_vertexs_list_of_models_is_cut_down_too(product, tenant, provider):
    models = [{"name": f"publishers/google/models/{name}"} for name in ("gemini-2.5-flash", "imagen-4")]
    provider.will({"publisherModels": models})
    path = upstream(product, provider, "vertex") + "/v1beta1/publishers/google/models"
    listed = tenant.colleague(allowed_models=["gemini-*"]).send(b"", path, method="GET")
    assert listed.json() == {"publisherModels": models[:1]}
