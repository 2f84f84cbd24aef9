"""Bad input gets a clear error in the caller's format, and never reaches the upstream."""

import asyncio

import pytest

from cache_app.providers.errors import ProxyError
from tests.support.product import CHAT, MESSAGES, question, status
from tokentriage.proxy.http import exchange
from tokentriage.proxy.http.exchange import BodyRoom

BAD = {
    "malformed": (b'{"model": ', {}, 400, "not valid JSON"),
    "empty": (b"", {}, 400, "not valid JSON"),
    "array": (b"[]", {}, 400, "JSON object"),
    "not UTF-8": (b'{"model": "\xff"}', {}, 400, "not valid JSON"),
    "model is a number": (b'{"model": 4}', {}, 400, "'model'"),
    "model holds NUL": (b'{"model": "a\\u0000"}', {}, 400, "'model'"),
    "nested": (b'{"a":' * 129 + b"1" + b"}" * 129, {}, 400, "128 levels"),
    "nested past the parser": (b'{"a":' + b"[" * 500_000, {}, 400, "128 levels"),
    "millions of values": (b'{"a":[' + b"[]," * 3_000_000 + b"1]}", {}, 413, "JSON values"),
    "over the limit": (b" " * (64 * 2**20 + 1), {}, 413, "64 MB"),
    "compressed": (b"{}", {"content-encoding": "br"}, 415, "Content-Encoding"),
    "TTL": (b"{}", {"x-tt-cache-ttl": "soon"}, 400, "X-TT-Cache-TTL"),
    "max-age": (b"{}", {"cache-control": "max-age=-1"}, 400, "max-age"),
    "tags": (b"{}", {"x-tt-tags": ",".join(map(str, range(33)))}, 400, "32 tags"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_is_refused_with_its_cause_and_leaves_a_row(product, tenant, provider, case):
    body, headers, expected, cause = BAD[case]
    chat, message = (tenant.send(body, path, headers) for path in (CHAT, MESSAGES))
    assert chat.status_code == message.status_code == expected
    assert chat.json()["error"].keys() == {"message", "type", "param", "code"}
    assert message.json()["type"] == "error"
    assert cause in chat.json()["error"]["message"] == message.json()["error"]["message"]
    assert product.row(chat)["http_status"] == expected
    assert not provider.calls


def test_a_chunked_body_over_the_limit_is_refused(tenant):
    assert tenant.send(b" " * 2**20 for _ in range(66)).status_code == 413


def test_a_body_that_never_starts_is_given_up(monkeypatch):
    monkeypatch.setattr(exchange, "_UPLOAD_PAUSE_SECONDS", 0.01)
    silent = exchange.Client({"headers": [(b"content-length", b"2")]}, asyncio.Event().wait, None)
    with pytest.raises(ProxyError, match="stopped arriving"):
        asyncio.run(asyncio.wait_for(silent.read_body(100, BodyRoom(100)), 10))


def test_a_32_mb_request_full_of_punctuation_is_cached(tenant, provider):
    body = question("[{,abcde" * 4 * 2**20)
    assert [status(tenant.send(body)) for _ in range(2)] == ["miss", "hit"]
    assert provider.calls[0].json == body


@pytest.mark.parametrize(
    ("method", "path", "hint"),
    [
        ("GET", "/v1/vector_stores", "not proxied"),
        ("GET", CHAT, "Use POST"),
        ("POST", "/u/openai/v1/fine_tuning/jobs", "not proxied"),
        ("POST", "/openai/deployments/d/chat/completions", "put /u/NAME before it"),
        ("POST", "/chat/completions", "needs /v1"),
        ("POST", "/v1/v1/messages", "leave it off"),
        ("POST", "/u/nobody/v1/chat/completions", "no upstream 'nobody'"),
    ],
)
def test_other_paths_are_not_proxied(tenant, provider, method, path, hint):
    response = tenant.send(path=path, method=method)
    assert response.status_code == 404
    assert hint in response.json()["error"]["message"]
    assert not provider.calls


def test_an_api_token_is_not_a_proxy_key(product, tenant):
    assert tenant.send(headers={"authorization": f"Bearer {product.token}"}).status_code == 401
