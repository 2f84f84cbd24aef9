"""A second upstream answers when the first fails."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from email.utils import formatdate

import pytest

from cache_app.upstream.resting import rest_seconds
from tests.support import clouds, replies
from tests.support.clouds import upstream
from tests.support.environment import eventually, free_port
from tests.support.product import CHAT, MESSAGES, RESPONSES, question, status
from tests.support.provider import Provider, Script

DOWN = {"error": {"message": "Down."}}


@pytest.fixture(scope="module")
def running_second():
    second = Provider()
    yield second
    second.close()


@pytest.fixture
def second(running_second):
    running_second.reset()
    return running_second


@pytest.fixture
def chain(product, provider, second):
    """Makes an upstream with a fallback, and returns the start of its paths and the two names."""

    def make(format="openai", fallback=None, **fields):
        spare = upstream(product, second, format, **fallback or {})[3:]
        first = upstream(product, provider, format, fallbacks=[spare], **fields)
        return first, first[3:], spare

    return make


def attempts(row):
    return [(attempt["upstream"], attempt["http_status"], attempt["error"]) for attempt in row["attempts"]]


@pytest.mark.parametrize("failure", [429, 500, 503, 529, "unreachable", "reset"])
@pytest.mark.parametrize("stream", [False, True])
def test_the_fallback_answers_and_is_priced_and_the_cache_is_shared(
    product, tenant, provider, second, chain, failure, stream
):
    address = {"base_url": f"http://127.0.0.1:{free_port()}/v1"} if failure == "unreachable" else {}
    start, first, spare = chain(fallback={"provider": "azure", "api_key": "spare-secret"}, **address)
    provider.will(
        *(([],) if failure == "reset" else (DOWN,)),
        **({"reset": True} if failure == "reset" else {"status": 500 if address else failure}),
    )
    answered, again = (tenant.send(question(stream=stream), start + CHAT) for _ in range(2))
    assert (answered.status_code, status(again), again.content) == (200, "hit", answered.content)
    assert [call.headers["authorization"] for call in second.calls] == ["Bearer spare-secret"]
    row = product.row(answered)
    failed = {"unreachable": (0, "upstream_unreachable"), "reset": (200, "upstream_broke_off")}.get(
        failure, (failure, "upstream_error")
    )
    assert attempts(row) == [(first, *failed), (spare, 200, None)]
    assert (row["upstream"], row["error"], row["cost"]["usd"]) == (spare, None, product.row(again)["saved"]["usd"])
    assert {charge["provider"] for charge in row["charges"]} == {"azure"}
    tenant.stats(requests=2)


@pytest.mark.parametrize(
    ("format", "path", "body", "error", "headers"),
    [
        ("anthropic", MESSAGES, question(stream=True), replies.event("error", error={"type": "overloaded_error"}), {}),
        (
            "bedrock",
            "/model/m/converse-stream",
            clouds.conversation(),
            clouds.frame("throttlingException", {"message": "Slow."}, "exception"),
            clouds.EVENT_STREAM,
        ),
    ],
)
def test_a_stream_whose_first_event_is_an_error_moves_on(
    product, tenant, provider, chain, format, path, body, error, headers
):
    start, _, spare = chain(format)
    provider.will([error], headers=headers)
    answered = tenant.send(body, start + path)
    assert error not in answered.content
    assert (product.row(answered)["upstream"], product.row(answered)["usage"]["total_tokens"]) == (spare, 1550)


def test_what_the_client_has_begun_to_get_or_the_provider_refused_is_not_sent_again(
    product, tenant, provider, second, chain
):
    start, first, _ = chain()
    provider.will(DOWN, status=400)
    provider.will(replies.chat_stream("It breaks off here")[:3], reset=True)
    refused, broken = (tenant.send(question(stream=True), start + CHAT) for _ in range(2))
    assert (refused.status_code, second.calls) == (400, [])
    assert (attempts(product.row(broken)), product.row(broken)["usage"]["source"]) == (
        [(first, 200, "upstream_broke_off")],
        "estimated",
    )


def test_when_all_fail_the_caller_gets_the_last_reply_and_pays_nothing(product, tenant, provider, second, chain):
    start, first, spare = chain()
    provider.will(DOWN, status=500)
    second.will({"error": {"message": "Busy."}}, status=429, headers={"retry-after": "7"})
    failed = tenant.send(question(), start + CHAT)
    assert (failed.status_code, failed.json()["error"]["message"], failed.headers["retry-after"]) == (429, "Busy.", "7")
    row = product.row(failed)
    assert (attempts(row), row["cost"]["usd"]) == ([(first, 500, "upstream_error"), (spare, 429, "upstream_error")], 0)
    assert tenant.send(question(), start + CHAT).status_code == 200  # Both rest, and one is tried all the same.


def test_the_failing_one_rests_for_its_retry_after_on_every_worker(tenant, provider, second, chain):
    start, *_ = chain()
    provider.will(DOWN, status=429, headers={"retry-after": "600"})
    for number in range(12):
        assert tenant.send(question(f"Question {number}"), start + CHAT).status_code == 200
    assert (len(provider.calls), len(second.calls)) == (1, 12)

    provider.will(DOWN, status=429, headers={"retry-after": "1"})
    eventually(lambda: tenant.send(question(str(time.time()), "gpt-4o"), start + CHAT) and len(provider.calls) == 3)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 5),
        ({"retry-after": "soon"}, 5),
        ({"retry-after": "nan"}, 5),
        ({"retry-after": "-1"}, 0),
        ({"retry-after": "1e9"}, 3600),
        ({"retry-after": "1", "retry-after-ms": "250"}, 0.25),
    ],
)
def test_retry_after_is_read_within_bounds(headers, seconds):
    assert rest_seconds(headers) == seconds


def test_retry_after_may_be_a_date(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 1_800_000_000)
    assert rest_seconds({"retry-after": formatdate(1_800_000_090, usegmt=True)}) == 90


def test_a_request_that_names_state_stays_where_the_state_is(product, tenant, provider, second, chain):
    start, first, spare = chain()
    asked = {"model": "gpt-4o-mini", "input": "Remember 7."}
    provider.will(replies.response(response_id=f"resp_at_{first}"))
    provider.will(DOWN, status=503, headers={"retry-after": "0"})
    second.will(replies.response(response_id=f"resp_at_{spare}"))
    made = [tenant.send(asked | {"user": user}, start + RESPONSES).json()["id"] for user in "ab"]
    assert made == [f"resp_at_{first}", f"resp_at_{spare}"]
    assert product.row(tenant.send(asked | {"previous_response_id": made[1]}, start + RESPONSES))["upstream"] == spare
    second.will(replies.response(response_id=made[1]))
    assert product.row(tenant.send(b"", f"{start}{RESPONSES}/{made[1]}", method="GET"))["upstream"] == spare
    limited = tenant.colleague(allowed_upstreams=[first])
    error = limited.send(asked | {"previous_response_id": made[1]}, start + RESPONSES).json()["error"]
    assert (error["code"], f"'{spare}'" in error["message"]) == ("upstream_not_allowed", True)

    provider.will(DOWN, status=503)
    stayed = tenant.send(asked | {"previous_response_id": made[0]}, start + RESPONSES)
    assert attempts(product.row(stayed)) == [(first, 503, "upstream_error")]


def test_neither_a_callers_own_key_nor_a_key_without_the_fallback_goes_there(product, tenant, provider, second, chain):
    start, first, spare = chain()
    provider.answer = lambda call: Script(DOWN, 503)
    limited = tenant.colleague(allowed_upstreams=[first])
    assert limited.send(question(), start + CHAT).status_code == 503
    assert (
        tenant.send(question(), start + CHAT, {"x-tt-key": tenant.key, "authorization": "Bearer sk-own"}).status_code
        == 503
    )
    for path in (f"/u/{spare}{CHAT}", CHAT):
        assert limited.send(question(), path).json()["error"]["code"] == "upstream_not_allowed"
    assert not second.calls


def test_under_load_no_caller_sees_an_outage_and_the_page_counts_it(product, tenant, provider, second, chain):
    start, first, spare = chain()
    provider.answer = lambda call: (
        Script(DOWN, 503, {"retry-after": "0"}) if 20 < len(provider.calls) <= 60 else Script()
    )
    with ThreadPoolExecutor(8) as pool:
        sent = list(
            pool.map(
                lambda number: tenant.send(question(f"Question {number}", stream=bool(number % 2)), start + CHAT),
                range(100),
            )
        )
    assert {response.status_code for response in sent} == {200}
    assert tenant.stats(requests=100)["spend"]["usd"] == 100 * Decimal("0.00039")
    health = {one["upstream"]: one for one in product.get("upstreams/health", project=tenant.project)["results"]}
    assert [
        (health[name]["calls"], health[name]["causes"], health[name]["failed_over"], health[name]["took_over"])
        for name in (first, spare)
    ] == [(100, {"503": 40}, 40, 0), (40, {}, 0, 40)]
    assert 0 <= health[spare]["first_byte_median_ms"] <= health[spare]["first_byte_p95_ms"]
