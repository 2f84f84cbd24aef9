"""Each upstream gets its own credential, in the form that it takes. No test here can reach a cloud."""

import hashlib
import hmac
import json
import re
from urllib.parse import parse_qs, quote

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.clouds import NOVA, conversation, prompt, upstream
from tests.support.product import MESSAGES, question
from tests.support.provider import Script

CONVERSE = f"/model/{quote(NOVA)}/converse"
EXPRESS = "/v1beta1/publishers/google/models/gemini-2.5-flash:generateContent"


def signed_by(call, secret):
    """Checks the signature as AWS documents it, and returns its access key and scope."""
    key, scope, names, signature = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)", call.headers["authorization"]
    ).groups()
    headers = "".join(f"{name}:{call.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(
        [call.method, quote(call.raw_path), call.query, headers, names, hashlib.sha256(call.body).hexdigest()]
    )
    signing = f"AWS4{secret}".encode()
    for part in (
        *scope.split("/"),
        "\n".join(
            ["AWS4-HMAC-SHA256", call.headers["x-amz-date"], scope, hashlib.sha256(canonical.encode()).hexdigest()]
        ),
    ):
        signing = hmac.digest(signing, part.encode(), "sha256")
    assert signing.hex() == signature and "host" in names
    return key, scope.partition("/")[2]


def service_account(provider):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    fields = {
        "project_id": "our-project",
        "client_email": "proxy@example.invalid",
        "token_uri": f"{provider.url}/token",
    }
    return json.dumps({"type": "service_account", "private_key": key.decode(), **fields}, indent=2)


def with_tokens(call):
    return Script({"access_token": "a-token", "expires_in": 3600}) if call.path == "/token" else Script()


def test_aws_keys_sign_each_call(product, tenant, provider):
    path = (
        upstream(product, provider, "bedrock", api_key="AKIDEXAMPLE:a/secret+:a-session", region="eu-west-1") + CONVERSE
    )
    assert tenant.send(conversation("Grüße"), path).status_code == 200
    assert signed_by(provider.calls[0], "a/secret+") == ("AKIDEXAMPLE", "eu-west-1/bedrock/aws4_request")
    assert provider.calls[0].headers["x-amz-security-token"] == "a-session"


def test_a_service_account_gets_one_token_and_names_its_project(own_product, provider):
    tenant, provider.answer = own_product.start().tenant(), with_tokens
    path = upstream(own_product, provider, "vertex", api_key=service_account(provider)) + EXPRESS
    assert tenant.send(prompt("One"), path).status_code == 200
    assert tenant.colleague().send(prompt("Two"), path).status_code == 200  # The new key reloads the configuration.
    token, *calls = provider.calls
    assert parse_qs(token.body.decode())["grant_type"] == ["urn:ietf:params:oauth:grant-type:jwt-bearer"]
    assert [(call.path, call.headers["authorization"]) for call in calls] == 2 * [
        (EXPRESS.replace("/publishers", "/projects/our-project/locations/global/publishers"), "Bearer a-token")
    ]


def test_a_token_that_is_refused_is_a_clear_error(product, tenant, provider):
    provider.will({"error": "invalid_grant"}, status=400)
    refused = tenant.send(prompt(), upstream(product, provider, "vertex", api_key=service_account(provider)) + EXPRESS)
    assert (refused.status_code, product.row(refused)["error"], len(provider.calls)) == (502, "upstream_credentials", 1)


def test_the_machines_identity_is_used_only_where_the_upstream_says_so(own_product, provider, tmp_path):
    (tmp_path / "identity.json").write_text(service_account(provider))
    own_product.environment |= {
        "AWS_ACCESS_KEY_ID": "AKIDMACHINE",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "identity.json"),
    }
    tenant, provider.answer = own_product.start().tenant(), with_tokens
    for says_so in (False, True):
        fields = {"api_key": "", "use_machine_identity": says_so}
        tenant.send(conversation(), upstream(own_product, provider, "bedrock", region="us-east-1", **fields) + CONVERSE)
        tenant.send(prompt(), upstream(own_product, provider, "vertex", **fields) + EXPRESS)
    *unsigned, bedrock, _, vertex = provider.calls
    assert ["authorization" in call.headers for call in unsigned] == [False, False]
    assert (signed_by(bedrock, "dummy")[0], vertex.headers["authorization"]) == ("AKIDMACHINE", "Bearer a-token")


def test_a_callers_own_credential_is_only_ever_passed_on(product, tenant, provider):
    path = upstream(product, provider, "vertex") + EXPRESS
    looks_like_a_file = json.dumps(json.loads(service_account(provider)))
    tenant.send(prompt(), path, {"x-tt-key": tenant.key, "x-goog-api-key": looks_like_a_file})
    assert [(call.path, call.headers["x-goog-api-key"]) for call in provider.calls] == [(EXPRESS, looks_like_a_file)]


@pytest.mark.parametrize(
    ("fields", "own", "sent"),
    [
        (
            {"provider": "hosted_vllm"},
            {},
            {"x-api-key": "anthropic-secret", "authorization": "Bearer anthropic-secret"},
        ),
        ({}, {}, {"x-api-key": "anthropic-secret"}),
        ({"api_key": "sk-ant-oat01-a"}, {}, {"authorization": "Bearer sk-ant-oat01-a"}),
        ({}, {"authorization": "Bearer sk-ant-oat01-own"}, {"authorization": "Bearer sk-ant-oat01-own"}),
        ({}, {"authorization": "Bearer sk-ant-api03-own"}, {"x-api-key": "sk-ant-api03-own"}),
    ],
)
def test_anthropics_format_gets_the_header_that_its_server_reads(product, tenant, provider, fields, own, sent):
    tenant.send(
        question(max_tokens=9),
        upstream(product, provider, "anthropic", **fields) + MESSAGES,
        own and own | {"x-tt-key": tenant.key},
    )
    assert {
        name: value for name, value in provider.calls[0].headers.items() if name in ("x-api-key", "authorization")
    } == sent
