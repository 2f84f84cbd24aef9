"""What the upstream and the client each get."""

import threading

import pytest

from tests.support import replies
from tests.support.environment import eventually, free_port
from tests.support.product import CHAT, MESSAGES, question, status

STREAM = question(stream=True)


def test_the_upstream_gets_the_clients_bytes_and_beta_header(tenant, provider):
    body = (
        b'{ "messages":[{"content":[{"cache_control":{"type":"ephemeral"},"text":"caf\\u00e9","type":"text"}],'
        b'"role":"user"}] ,"max_tokens":1.0e1,\n"model":"claude-sonnet-4-5"}'
    )
    tenant.send(body, f"{MESSAGES}?beta=true", {"anthropic-beta": "b, a", "anthropic-version": "2023-06-01"})
    [call] = provider.calls
    assert (call.body, call.query, call.headers["anthropic-beta"]) == (body, "beta=true", "b, a")


def test_the_callers_key_account_and_controls_stay_behind(tenant, provider):
    private = (
        "openai-organization",
        "openai-project",
        "anthropic-workspace-id",
        "cookie",
        "x-tt-namespace",
        "x-tt-tags",
    )
    tenant.send(headers=dict.fromkeys(private, "private") | {"x-api-key": tenant.key})
    forwarded = str(provider.calls[0].headers)
    assert "private" not in forwarded
    assert tenant.key not in forwarded


def test_provider_headers_are_relayed_live_and_never_replayed(product, tenant, provider):
    live = {"x-request-id": "req_1", "x-ratelimit-remaining-tokens": "5"}
    private = {"set-cookie": "a=b", "openai-organization": "acme", "cf-ray": "1", "x-tt-saved-usd": "9"}
    usage = replies.USAGE | {"prompt_tokens_details": {"cached_tokens": 1024}}
    provider.will(replies.chat(usage=usage), headers=live | private, compress=True)
    first, second = tenant.send(), tenant.send()
    assert first.json() == replies.chat(usage=usage)
    assert live.items() <= dict(first.headers).items()
    assert first.headers["x-tt-provider-cached-tokens"] == "1024"
    assert not (private.keys() | {"content-encoding"}) & set(first.headers)
    assert not {"x-ratelimit-remaining-tokens", "x-tt-provider-cached-tokens"} & set(second.headers)
    assert second.headers["x-request-id"] == second.headers["x-tt-request-id"]
    assert product.row(first)["provider_request_id"] == "req_1"


@pytest.mark.parametrize("options", [{}, {"stream_options": None}, {"stream_options": {"include_usage": False}}])
def test_usage_is_asked_for_and_hidden_from_a_client_that_did_not_ask(product, tenant, provider, options):
    response = tenant.send(STREAM | options)
    assert provider.calls[0].json == STREAM | {"stream_options": {"include_usage": True}}
    assert b"usage" not in response.content
    assert product.row(response)["usage"]["total_tokens"] == 1550
    assert tenant.send(STREAM | options).content == response.content


def test_a_client_that_asks_for_usage_gets_it(tenant):
    tenant.send(STREAM)
    assert b'"total_tokens": 1550' in tenant.send(STREAM | {"stream_options": {"include_usage": True}}).content


def test_a_strict_upstream_is_not_asked_for_usage(product, tenant, provider):
    product.post("upstreams", name="strict", base_url=f"{provider.url}/api/v4", ask_stream_usage=False, api_key="k")
    tenant.send(STREAM, "/u/strict/v1/chat/completions")
    [call] = provider.calls
    assert (call.path, call.json, call.headers["authorization"]) == ("/api/v4/chat/completions", STREAM, "Bearer k")


def test_each_event_is_relayed_as_it_arrives(tenant, provider):
    gate = threading.Event()
    provider.will(events := replies.chat_stream(usage=None), gate=gate)
    pieces = tenant.send(STREAM, stream=True).iter_bytes()
    assert next(pieces) == events[0]
    gate.set()
    assert b"".join(pieces) == b"".join(events[1:])


def test_characters_split_across_reads_stay_intact(product, tenant, provider):
    whole = b"".join(replies.chat_stream("naïve 東京\u2028"))
    provider.will([bytes([byte]) for byte in whole], pause=0.0003)
    body = STREAM | {"stream_options": {"include_usage": True}}
    live, replayed = tenant.send(body), tenant.send(body)
    assert (live.content, replayed.content, status(replayed)) == (whole, whole, "hit")
    assert product.row(live)["usage"]["total_tokens"] == 1550


def test_it_is_a_hit_as_soon_as_the_last_event_is_read(tenant, provider):
    provider.will(pause=0.1)
    response = tenant.send(STREAM, stream=True)
    lines = response.iter_lines()
    next(line for line in lines if "[DONE]" in line)
    response.close()
    assert status(tenant.send(STREAM)) == "hit"


def test_a_client_that_hangs_up_leaves_one_row_no_entry_and_no_connection(product, tenant, provider):
    provider.will(replies.chat_stream("word " * 40), pause=0.1)
    response = tenant.send(STREAM, stream=True)
    pieces = response.iter_bytes()
    for _ in range(3):
        next(pieces)
    response.close()
    eventually(lambda: provider.calls[0].cut_off, seconds=2)
    row = product.row(response)
    assert (row["error"], row["usage"]["source"]) == ("client_left", "estimated")
    assert status(tenant.send(STREAM)) == "miss"
    tenant.stats(requests=2)


def test_an_unreachable_upstream_is_a_502_and_a_row_that_costs_nothing(product, tenant):
    product.post("upstreams", name="gone", base_url=f"http://127.0.0.1:{free_port()}/v1")
    chat, message = (tenant.send(path=f"/u/gone{path}") for path in (CHAT, MESSAGES))
    assert (chat.status_code, chat.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert (message.status_code, message.json()["type"], message.json()["error"]["type"]) == (502, "error", "api_error")
    assert message.headers["x-tt-cache-reason"] == "upstream_unreachable"  # Its body has no code.
    row = product.row(chat)
    assert (row["http_status"], row["cost"]["usd"]) == (502, 0)


def test_a_silent_upstream_is_a_504_and_a_row_that_may_have_cost(product, tenant, provider):
    provider.will(delay=30)
    response = tenant.send(question(max_tokens=5), MESSAGES)
    assert (response.status_code, response.json()["error"]["type"]) == (504, "timeout_error")
    assert product.row(response)["usage"]["source"] == "missing"


def test_a_plain_reply_that_breaks_off_is_a_502(tenant, provider):
    provider.will(b'{"choices": [', reset=True)
    assert tenant.send().json()["error"]["code"] == "upstream_broke_off"


def test_a_redirect_is_not_followed(tenant, provider):
    provider.will(b"", status=307, headers={"location": f"{provider.url}/elsewhere"})
    assert tenant.send().status_code == 307
    assert len(provider.calls) == 1


def test_an_upstream_that_points_back_is_named_as_the_cause(product, tenant):
    product.post("upstreams", name="mirror", base_url=f"{product.url}/u/mirror/v1", api_key=tenant.key)
    response = tenant.send(path="/u/mirror/v1/chat/completions")
    assert response.status_code == 508
    assert "points back at this proxy" in response.json()["error"]["message"]
