"""Budgets hold across workers, and whatever becomes of Redis."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest
import redis

from tests.support import replies
from tests.support.environment import eventually
from tests.support.product import CHAT, MESSAGES, Tenant, question, settle, status
from tests.support.provider import Script

# At gpt-4o's $2.50 and $10 for a million tokens, this reserves just under $0.04, and the usual answer costs $0.0065.
DEAR = {"model": "gpt-4o", "max_tokens": 3960}
ALL_OF_IT = replies.chat(model="gpt-4o", usage={"prompt_tokens": 80, "completion_tokens": 3960})


def race(tenants, provider):
    """The statuses of 20 calls, of which none is answered until each is upstream or refused."""
    gate, before = threading.Event(), len(provider.calls)
    provider.answer = lambda call: Script(ALL_OF_IT, gate=gate)
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(tenants[n % len(tenants)].send, question(f"Question {n}", **DEAR)) for n in range(20)]
        try:
            eventually(lambda: sum(call.done() for call in calls) + len(provider.calls) - before == 20)
        finally:
            gate.set()
    return sorted(call.result().status_code for call in calls)


def used(product, tenant):
    states = product.get("budgets")["results"]
    return next(state["used"]["usd"] for state in states if (state["owner"], state["id"]) == ("key", tenant.key_id))


def test_of_20_parallel_calls_only_those_that_a_keys_budget_covers_go_upstream(tenant, provider):
    assert race([tenant.colleague(budget={"usd": 0.1})], provider) == [200] * 2 + [429] * 18
    assert tenant.stats(requests=20)["spend"]["usd"] == Decimal("0.0796")


def test_a_projects_budget_is_shared_by_its_keys(product, provider):
    tenant = product.tenant(budget={"usd": 0.1, "period": "day"})
    assert race([tenant, tenant.colleague()], provider) == [200] * 2 + [429] * 18


def test_what_a_call_did_not_use_is_free_for_the_next(product, tenant):
    capped = tenant.colleague(budget={"usd": 0.06})
    statuses = [capped.send(question(f"Question {n}", **DEAR)).status_code for n in range(5)]
    assert statuses == [200] * 4 + [429]
    eventually(lambda: used(product, capped) == Decimal("0.026"))


def test_a_spent_budget_serves_hits_and_refuses_calls_in_the_callers_format(product, tenant, provider):
    tenant.send()
    assert product.api("PATCH", f"keys/{tenant.key_id}", {"budget": {"usd": 0}}).is_success
    settle()
    assert status(tenant.send()) == "hit"
    chat = tenant.send(question("Another"), CHAT)
    message = tenant.send(question(model="claude-sonnet-4-5", max_tokens=5), MESSAGES)
    assert [(r.status_code, r.headers["x-should-retry"]) for r in (chat, message)] == [(429, "false")] * 2
    assert chat.json()["error"]["code"] == product.row(chat)["error"] == "key_budget_exceeded"
    assert (message.json()["type"], message.json()["error"]["type"]) == ("error", "rate_limit_error")
    assert len(provider.calls) == 1


def test_a_call_with_no_token_limit_reserves_the_models_largest_answer(tenant):
    capped = tenant.colleague(budget={"usd": 0.1})
    assert "Set a lower token limit" in capped.send(question(model="gpt-4o")).json()["error"]["message"]
    assert capped.send(question(n=3, **DEAR)).status_code == 429
    assert capped.send(question(**DEAR)).status_code == 200


@pytest.mark.parametrize("length", [1, 1000, 4100, 70_001])
def test_input_is_reserved_at_a_token_a_byte_and_at_most_a_sixteenth_more(tenant, length):
    body = question("x" * length, model="gpt-4o", max_tokens=0)
    usd = len(json.dumps(body)) * 2.5e-6
    assert tenant.colleague(budget={"usd": round(usd - 2e-6, 6)}).send(body).status_code == 429
    assert tenant.colleague(budget={"usd": round(usd * 17 / 16, 6)}).send(body).status_code == 200


def test_an_unpriced_model_is_refused_only_under_a_budget(tenant):
    refused = tenant.colleague(budget={"usd": 100}).send(question(model="unlisted"))
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "unpriced_model")
    assert tenant.send(question(model="unlisted")).status_code == 200


def test_a_refusal_upstream_costs_nothing_and_a_call_without_usage_stays_held(product, tenant, provider):
    capped = tenant.colleague(budget={"usd": 0.05})
    provider.will({"error": {"message": "No"}}, status=400)
    provider.will(replies.chat(usage=None))
    assert [capped.send(question(f"Question {n}", **DEAR)).status_code for n in range(3)] == [400, 200, 429]
    assert Decimal("0.0396") < eventually(lambda: used(product, capped)) < Decimal("0.04")


def counters(product, tenant):
    with redis.Redis.from_url(product.servers.redis_url) as client:
        return client.keys(f"*:limit:key:{tenant.key_id}:*")


def test_a_counter_that_redis_loses_is_rebuilt(product, tenant, provider):
    capped = tenant.colleague(budget={"usd": 0.05})
    provider.will(ALL_OF_IT)
    product.row(capped.send(question(**DEAR)))
    time.sleep(1.5)  # Workers read the rows once a second.
    with redis.Redis.from_url(product.servers.redis_url) as client:
        for _ in range(6):
            assert client.delete(*counters(product, capped)) == 1
            assert capped.send(question("Another", **DEAR)).status_code == 429


def test_refused_calls_do_not_keep_a_dead_workers_reservation_alive(product, tenant):
    capped = tenant.colleague(budget={"usd": 0.05})
    capped.send(question(**DEAR))
    (counter,) = counters(product, capped)
    with redis.Redis.from_url(product.servers.redis_url) as client:
        client.hincrby(counter, "used", 40_000_000)
        client.expire(counter, 3)  # As it would be nearly an hour later.
    assert {capped.send(question("Another", **DEAR)).status_code for _ in range(10)} == {429}
    eventually(lambda: capped.send(question("Another", **DEAR)).status_code == 200)


def test_while_redis_is_away_the_workers_share_what_was_left(product, provider):
    capped = Tenant(product, product.tenant().project, budget={"usd": 0.1})
    settle()
    (server,) = product.children("bin/valkey")
    server.suspend()
    try:
        statuses = race([capped], provider)
    finally:
        server.resume()
        eventually(lambda: {product.readiness()["redis"] for _ in range(10)} == {"ready"})
    assert statuses.count(200) in (1, 2)
    assert set(statuses) == {200, 429}


@pytest.mark.parametrize("limit", [{"requests_per_minute": 3}, {"tokens_per_minute": 3000}])
def test_a_rate_limit_says_when_to_come_back(tenant, limit):
    limited = tenant.colleague(**limit)
    eventually(lambda: time.time() % 60 < 56)
    # The second is a hit, which is a request and uses no tokens.
    responses = [limited.send(question(text)) for text in "aabc"]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert responses[-1].headers["x-should-retry"] == "true"
    assert 0 < int(responses[-1].headers["retry-after"]) <= 60


def test_a_large_budget_ends_up_holding_just_what_was_spent(product, tenant):
    capped = tenant.colleague(budget={"usd": 10_000})
    with ThreadPoolExecutor(4) as pool:
        assert {r.status_code for r in pool.map(capped.send, [question(f"Q{n}", **DEAR) for n in range(40)])} == {200}
    (counter,) = counters(product, capped)
    with redis.Redis.from_url(product.servers.redis_url) as client:
        eventually(lambda: int(client.hget(counter, "used")) == 40 * 6_500_000)
