"""The clouds' own SDKs, with only an address and a key changed."""

import json
from contextlib import closing
from decimal import Decimal
from importlib import import_module

import pytest

from tests.support import clouds, replies
from tests.support.clouds import CLAUDE_ON_BEDROCK, NOVA, upstream
from tests.support.environment import NO_CLOUD_IDENTITY

HELLO = [{"role": "user", "content": "Hello"}]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _no_cloud_identity(monkeypatch):
    for name, value in NO_CLOUD_IDENTITY.items():
        monkeypatch.setenv(name, value)


def check_each_is_paid_for_once(tenant, provider, calls, usd_each):
    for call in calls:
        first, second = call(), call()
        assert first == second and first.startswith("Answer number")
    assert len(provider.calls) == len(calls)
    assert not any(tenant.key in str(call.headers) + call.query for call in provider.calls)
    stats = tenant.stats(requests=2 * len(calls))
    assert stats["spend"]["usd"] == stats["savings"]["usd"] == len(calls) * Decimal(usd_each)


def test_azure(product, tenant, provider, openai):
    address = product.url + upstream(product, provider, "azure", models={"support": "gpt-4o"})
    with openai.AzureOpenAI(api_key=tenant.key, azure_endpoint=address, api_version="2024-10-21") as client:
        calls = [
            lambda: client.chat.completions.create(model="support", messages=HELLO).choices[0].message.content,
            lambda: "".join(
                chunk.choices[0].delta.content or ""
                for chunk in client.chat.completions.create(model="support", messages=HELLO, stream=True)
            ),
            lambda: client.responses.create(model="support", input="Hello").output_text,
        ]
        check_each_is_paid_for_once(tenant, provider, calls, "0.0065")
    assert [call.path for call in provider.calls[1:]] == [
        "/openai/deployments/support/chat/completions",
        "/openai/responses",
    ]
    assert {(call.query, call.headers["api-key"]) for call in provider.calls} == {
        ("api-version=2024-10-21", "azure-secret")
    }


@pytest.mark.parametrize("mode", ["gemini", "vertex with a key", "vertex with a project"])
def test_google_genai(product, tenant, provider, mode):
    genai, token = import_module("google.genai"), import_module("google.oauth2.credentials").Credentials(tenant.key)
    options = {
        "gemini": {"api_key": tenant.key},
        "vertex with a key": {"vertexai": True, "api_key": tenant.key},
        "vertex with a project": {"vertexai": True, "project": "p", "location": "global", "credentials": token},
    }[mode]
    address = product.url + upstream(product, provider, mode.split()[0])
    with genai.Client(http_options={"base_url": address}, **options) as client:
        asked = {"model": "gemini-2.5-flash", "contents": "Hello"}
        calls = [
            lambda: client.models.generate_content(**asked).text,
            lambda: "".join(chunk.text for chunk in client.models.generate_content_stream(**asked)),
        ]
        check_each_is_paid_for_once(tenant, provider, calls, "0.001235")
        assert client.models.count_tokens(**asked).total_tokens == 42

        provider.will(clouds.generated_stream("It breaks off here")[:2], reset=True)
        with pytest.raises(genai.errors.APIError, match="broke off"):
            list(client.models.generate_content_stream(**asked | {"contents": "Again"}))
        product.api("DELETE", f"keys/{tenant.key_id}")
        product.reload_config()
        with pytest.raises(genai.errors.ClientError, match="401 UNAUTHENTICATED"):
            client.models.generate_content(**asked)


@pytest.fixture
def bedrock(product, provider):
    address, made = product.url + upstream(product, provider, "bedrock"), []

    def client(key):
        session = import_module("boto3").Session(
            aws_access_key_id=key, aws_secret_access_key="unused", region_name="us-east-1"
        )
        made.append(session.client("bedrock-runtime", endpoint_url=address))
        return made[-1]

    yield client
    for one in made:
        one.close()


def test_boto3(tenant, provider, bedrock):
    client, asked = bedrock(tenant.key), clouds.conversation(modelId=CLAUDE_ON_BEDROCK)
    native = {
        "modelId": CLAUDE_ON_BEDROCK,
        "body": json.dumps({"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": HELLO}),
    }

    def invoked():
        reply = client.invoke_model(**native)
        assert reply["ResponseMetadata"]["HTTPHeaders"]["x-amzn-bedrock-input-token-count"] == "1200"
        return json.load(reply["body"])["content"][0]["text"]

    calls = [
        lambda: client.converse(**asked)["output"]["message"]["content"][0]["text"],
        lambda: "".join(
            event["contentBlockDelta"]["delta"]["text"]
            for event in client.converse_stream(**asked)["stream"]
            if "contentBlockDelta" in event
        ),
        invoked,
        lambda: "".join(
            json.loads(event["chunk"]["bytes"]).get("delta", {}).get("text", "")
            for event in client.invoke_model_with_response_stream(**native)["body"]
        ),
    ]
    check_each_is_paid_for_once(tenant, provider, calls, "0.009735")
    assert {call.headers["authorization"] for call in provider.calls} == {"Bearer bedrock-secret"}
    hit = client.converse(**asked)["ResponseMetadata"]
    assert hit["RequestId"] == hit["HTTPHeaders"]["x-tt-request-id"]


def test_boto3_raises_its_own_errors(tenant, provider, bedrock):
    client, asked = bedrock(tenant.key), clouds.conversation(modelId=NOVA)
    provider.will(clouds.converse_stream("It breaks off here")[:3], headers=clouds.EVENT_STREAM, reset=True)
    stream = client.converse_stream(**asked)["stream"]
    with closing(stream), pytest.raises(import_module("botocore.exceptions").EventStreamError, match="broke off"):
        list(stream)
    limited = bedrock(tenant.colleague(allowed_models=["anthropic.*"]).key)
    with pytest.raises(limited.exceptions.AccessDeniedException, match="may not use"):
        limited.converse(**asked)


@pytest.mark.parametrize(
    ("cloud", "model", "usd"), [("bedrock", CLAUDE_ON_BEDROCK, "0.009735"), ("vertex", "claude-sonnet-4-6", "0.00885")]
)
def test_anthropics_cloud_clients(product, tenant, provider, anthropic, cloud, model, usd):
    address = product.url + upstream(product, provider, cloud)
    if cloud == "bedrock":
        client = anthropic.AnthropicBedrock(api_key=tenant.key, base_url=address, aws_region="us-east-1")
    else:
        client = anthropic.AnthropicVertex(
            access_token=tenant.key, base_url=f"{address}/v1", project_id="p", region="global"
        )
    asked = {"model": model, "max_tokens": 99, "messages": HELLO}

    def streamed(**more):
        with client.messages.stream(**asked | more) as stream:
            return stream.get_final_text()

    with client:
        check_each_is_paid_for_once(
            tenant, provider, [lambda: client.messages.create(**asked).content[0].text, streamed], usd
        )
        pieces = (
            clouds.invoked_stream("It breaks off") if cloud == "bedrock" else replies.message_stream("It breaks off")
        )
        provider.will(pieces[:4], headers=clouds.EVENT_STREAM if cloud == "bedrock" else {}, reset=True)
        with pytest.raises(anthropic.APIError, match="broke off"):
            streamed(max_tokens=98)


def test_a_hit_has_our_id_where_each_sdk_looks_for_one(product, tenant, openai, anthropic):
    with (
        openai.OpenAI(base_url=f"{product.url}/v1", api_key=tenant.key) as gpt,
        anthropic.Anthropic(base_url=product.url, api_key=tenant.key) as claude,
    ):
        for call in (
            lambda: gpt.chat.completions.create(model="gpt-4o-mini", messages=HELLO),
            lambda: claude.messages.create(model="claude-sonnet-4-6", max_tokens=9, messages=HELLO),
        ):
            call()
            assert (
                product.row(type("Reply", (), {"headers": {"x-tt-request-id": call()._request_id}}))["cache"]["status"]
                == "hit"
            )
