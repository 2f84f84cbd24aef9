"""Files, conversations, batches and background responses: each is its project's alone, and is metered once."""

import json
import threading
from decimal import Decimal

import pytest

from tests.support import replies
from tests.support.account import Account
from tests.support.clouds import upstream
from tests.support.environment import eventually
from tests.support.product import CHAT, RESPONSES, question

BACKGROUND = {"model": "gpt-4o-mini", "input": "Take your time.", "background": True}


@pytest.fixture
def account(provider):
    provider.answer = provider.account = Account()
    return provider.answer


@pytest.fixture
def sdk(product, openai):
    made = []

    def client(tenant, start=""):
        made.append(openai.OpenAI(base_url=f"{product.url}{start}/v1", api_key=tenant.key, max_retries=0))
        return made[-1]

    yield client
    for one in made:
        one.close()


@pytest.fixture
def start(product, provider):
    return upstream(product, provider, "openai")


def batch_file(*bodies, url=CHAT):
    lines = [
        {"custom_id": f"request-{number}", "method": "POST", "url": url, "body": body}
        for number, body in enumerate(bodies)
    ]
    return "requests.jsonl", "\n".join(map(json.dumps, lines)).encode()


def new_batch(client, *bodies):
    file = client.files.create(file=batch_file(*bodies), purpose="batch")
    client.files.retrieve(file.id)  # As `wait_for_processing` does.
    return client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")


def spend(tenant):
    """The project's spend, once no row is waiting for its usage."""

    def settled():
        stats = tenant.product.get("cache/stats", project=tenant.project)
        return stats["spend"]["usd"] and not stats["spend"]["rows_without_usage"] and stats

    return eventually(settled)["spend"]["usd"]


@pytest.mark.parametrize("reads", [0, 2])
def test_a_batch_is_metered_once_at_batch_rates_however_often_it_is_read(product, tenant, account, sdk, start, reads):
    client = sdk(tenant, start)
    batch = new_batch(client, question(), question(model="gpt-5.4"), question(model="gpt-5.4"), question())
    eventually(lambda: product.get("cache/stats", project=tenant.project)["spend"]["rows_without_usage"] == 1)
    long = {"prompt_tokens": 300_000, "completion_tokens": 1000, "total_tokens": 301_000}
    account.finish(batch.id, [replies.USAGE, replies.USAGE, long, None])
    for _ in range(reads):
        assert len(client.files.content(client.batches.retrieve(batch.id).output_file_id).text.splitlines()) == 4
    # Half of each model's list price, and the long prompt alone at the long-context rate.
    assert spend(tenant) == Decimal("0.000195") + Decimal("0.004125") + Decimal("0.76125")
    assert tenant.stats(requests=3 + 2 * reads + 3)["savings"]["usd"] == 0


def test_results_that_are_deleted_at_once_are_metered_first(tenant, account, sdk, start):
    client = sdk(tenant, start)
    account.finish((batch := new_batch(client, question())).id)
    assert client.files.delete(client.batches.retrieve(batch.id).output_file_id).deleted
    assert spend(tenant) == Decimal("0.000195")


def test_a_response_in_a_batchs_results_can_be_followed_up_at_once(tenant, account, sdk, start):
    client, asked = sdk(tenant, start), {"model": "gpt-4o-mini", "input": "Remember 7."}
    file = client.files.create(file=batch_file(asked, url=RESPONSES), purpose="batch")
    account.finish(name := client.batches.create(input_file_id=file.id, endpoint=RESPONSES, completion_window="24h").id)
    made = client.files.content(client.batches.retrieve(name).output_file_id).json()["response"]["body"]["id"]
    assert client.responses.create(**asked, previous_response_id=made).output_text == "Done."


def test_a_deleted_response_is_not_replayed(product, tenant, account, sdk, start):
    client, asked = sdk(tenant, start), {"model": "gpt-4o-mini", "input": "Remember 7."}
    first = client.responses.create(**asked).id
    assert client.responses.create(**asked).id == first
    eventually(lambda: product.get("cache/entries", project=tenant.project)["results"])
    client.responses.delete(first)
    second = client.responses.create(**asked).id
    assert second != first
    assert client.responses.retrieve(client.responses.create(**asked).id).id == second
    client.responses.delete(second)
    eventually(lambda: not product.get("cache/entries", project=tenant.project)["results"])


def test_anthropics_sdk_reads_a_batchs_results_through_the_proxy(product, tenant, provider, account, anthropic):
    start = upstream(product, provider, "anthropic")
    requests = [{"custom_id": name, "params": question(model="claude-sonnet-4-6", max_tokens=400)} for name in "ab"]
    with anthropic.Anthropic(base_url=product.url + start, api_key=tenant.key) as client:
        account.finish(name := client.messages.batches.create(requests=requests).id)
        for _ in range(2):
            assert [line.custom_id for line in client.messages.batches.results(name)] == ["a", "b"]
        [listed] = client.messages.batches.list()
        assert listed.results_url == f"{product.url}{start}/v1/messages/batches/{name}/results"
    assert spend(tenant) == Decimal("0.00885")
    stranger = product.tenant(allow_provider_state=True)
    assert stranger.send(b"", f"{start}/v1/messages/batches/{name}/results", method="GET").status_code == 403


def test_a_background_response_is_metered_on_the_row_that_began_it(product, tenant, account, sdk, start):
    client, began = sdk(tenant, start), tenant.send(BACKGROUND, start + RESPONSES)
    assert (product.row(began)["usage"]["source"], product.row(began)["error"]) == ("missing", None)
    name = began.json()["id"]
    assert client.responses.retrieve(name).status == "queued"
    account.finish(name)
    assert [client.responses.retrieve(name).output_text for _ in range(2)] == ["Done."] * 2
    assert spend(tenant) == product.row(began)["cost"]["usd"] == Decimal("0.00039")
    tenant.stats(requests=4)


def test_a_cancelled_response_that_reports_nothing_is_estimated(product, tenant, account, sdk, start):
    began = tenant.send(BACKGROUND, start + RESPONSES)
    assert sdk(tenant, start).responses.cancel(began.json()["id"]).status == "cancelled"
    assert spend(tenant) > 0
    assert product.row(began)["usage"]["source"] == "estimated"


@pytest.mark.parametrize("leaves", [False, True])
def test_a_background_stream_can_be_asked_after_while_it_runs(product, tenant, provider, account, sdk, start, leaves):
    name, gate = account.add("responses", model="gpt-4o-mini", status="in_progress")["id"], threading.Event()
    provider.will(replies.response_stream("Done.", response_id=name), gate=gate)
    stream = tenant.send(BACKGROUND | {"stream": True}, start + RESPONSES, stream=True)
    assert sdk(tenant, start).responses.retrieve(name).status == "in_progress"
    if not leaves:
        gate.set()
        stream.read()
    stream.close()
    account.finish(name)
    sdk(tenant, start).responses.delete(name)  # This waits until the job has been closed.
    assert spend(tenant) == Decimal("0.00039")
    tenant.stats(requests=3)


def test_each_id_works_only_for_its_project(product, tenant, provider, account, sdk, start):
    client, stranger = sdk(tenant, start), product.tenant(allow_provider_state=True)
    account.finish((batch := new_batch(client, question())).id)
    [listed] = client.batches.list()  # This is the only place where the output's id has been seen.
    conversation, response = client.conversations.create().id, client.responses.create(**BACKGROUND).id
    asked = {"model": "gpt-4o-mini", "input": "Hi"}
    uses = [
        ("GET", f"/v1/files/{batch.input_file_id}", b""),
        ("GET", f"/v1/files/{listed.output_file_id}/content", b""),
        ("GET", f"/v1/batches/{batch.id}", b""),
        ("POST", "/v1/batches", {"input_file_id": batch.input_file_id, "endpoint": CHAT}),
        ("POST", RESPONSES, asked | {"conversation": {"id": conversation}}),
        (
            "POST",
            RESPONSES,
            asked | {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": batch.input_file_id}]}]},
        ),
        ("POST", "/v1/conversations", {"items": [{"type": "item_reference", "id": response}]}),
        ("POST", f"/v1/conversations/{conversation}/items", {"items": []}),
        ("GET", f"/v1/responses/{response}/input_items", b""),
        ("POST", f"/v1/responses/{response}/cancel", b""),
        ("DELETE", f"/v1/conversations/{conversation}", b""),
        ("DELETE", f"/v1/files/{batch.input_file_id}", b""),
    ]
    colleague = tenant.colleague()
    for method, path, body in uses:
        assert [caller.send(body, start + path, method=method).status_code for caller in (stranger, colleague)] == [
            403,
            200,
        ], path


def test_a_list_has_only_the_projects_own_in_full_pages(product, tenant, account, sdk, start):
    client, other, own = sdk(tenant, start), sdk(product.tenant(allow_provider_state=True), start), []
    for _ in range(5):
        own.insert(0, client.files.create(file=("a.txt", b"a"), purpose="user_data").id)
        theirs = other.files.create(file=("b.txt", b"b"), purpose="user_data").id
        for _ in range(70):
            account.add("files")
    page = client.files.list(limit=2)
    assert ([file.id for file in page.data], page.has_more, page.last_id) == (own[:2], True, own[1])
    assert [file.id for file in page] == own
    assert next(iter(other.files.list())).id == theirs
    assert list(sdk(product.tenant(), start).files.list()) == []


def test_a_batch_cannot_do_what_its_key_could_not_ask_for_directly(
    product, tenant, provider, account, sdk, start, openai
):
    limited, others = (
        tenant.colleague(allowed_models=["gpt-4o-mini"]),
        sdk(product.tenant(), start).files.create(file=("a.txt", b"a"), purpose="user_data"),
    )
    with pytest.raises(openai.PermissionDeniedError, match="may not use 'gpt-5'"):
        new_batch(sdk(limited, start), question(), question(model="gpt-5"))
    uploaded = sdk(tenant, start).files.create(file=batch_file(question(model="gpt-5")), purpose="batch")
    with pytest.raises(openai.PermissionDeniedError, match="may not use 'gpt-5'"):
        sdk(limited, start).batches.create(input_file_id=uploaded.id, endpoint=CHAT, completion_window="24h")
    naming = question([{"type": "file", "file": {"file_id": others.id}}])
    with pytest.raises(openai.PermissionDeniedError, match="not issued to this project"):
        new_batch(sdk(tenant, start), naming)
    with pytest.raises(openai.BadRequestError, match="Line 2 of the batch's file"):
        sdk(tenant, start).files.create(file=("a.jsonl", batch_file(question())[1] + b"\n{"), purpose="batch")
    for caller, params in ((limited, question(model="claude-sonnet-4-6")), (tenant, naming)):
        assert caller.send({"requests": [{"params": params}]}, start + "/v1/messages/batches").status_code == 403
    assert not [call for call in provider.calls if call.path.endswith("batches")]


def test_a_running_batch_holds_the_budget_against_other_jobs_and_then_spends_it(
    tenant, provider, account, sdk, start, openai
):
    spender = tenant.colleague(budget={"usd": 0.0003})
    client, asked = sdk(spender, start), [question(max_tokens=1000)] * 2
    batch = new_batch(client, *asked)
    with pytest.raises(openai.RateLimitError, match="yet to end"):
        new_batch(client, *asked)
    account.finish(batch.id)
    assert spend(tenant) == Decimal("0.00039")
    eventually(lambda: "used up" in spender.send(BACKGROUND, start + RESPONSES).text)


def test_a_batch_on_azure_is_priced_as_its_deployment(product, tenant, provider, account, openai):
    address = product.url + upstream(product, provider, "azure", models={"zoned": "us/gpt-4o"})
    with openai.AzureOpenAI(api_key=tenant.key, azure_endpoint=address, api_version="2024-10-21") as client:
        account.finish(new_batch(client, question(model="zoned")).id, served_as="gpt-4o")
    assert spend(tenant) == Decimal("0.003575")


def test_a_file_from_outside_cannot_take_a_batch_past_a_budget(product, account, start):
    allowed, body = (
        product.tenant(allow_provider_state=True),
        {"input_file_id": account.add("files")["id"], "endpoint": CHAT},
    )
    assert [
        caller.send(body, f"{start}/v1/batches").status_code
        for caller in (allowed, allowed.colleague(budget={"usd": 1}))
    ] == [200, 400]
