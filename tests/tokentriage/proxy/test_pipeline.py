"""The pipeline in this process, on real Postgres and Redis, with no server in front of it."""

import asyncio
import gc
import shutil
import sys
import threading
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest
from django.conf import settings

import tokentriage
from cache_app.models import Project, ProxyKey
from cache_app.storage.pipelined import PipelinedClient
from tests.support import replies
from tests.support.in_process import caller_with, journalled_rows, until
from tests.support.product import question
from tokentriage.proxy import pipeline
from tokentriage.proxy.request import ParsedRequest

ROOT = Path(tokentriage.__file__).parents[1]
PACKAGES = tuple(f"{ROOT / name}/" for name in ("tokentriage", "evidence_app", "cache_app", "pricing_app"))


@pytest.fixture
def run(committing, provider, monkeypatch):
    """Runs a scenario as a caller in a new project."""
    monkeypatch.setattr(settings, "BUILT_IN_UPSTREAMS", {"openai": (f"{provider.url}/v1", "sk-secret")})
    monkeypatch.setattr(PipelinedClient, "timeout_seconds", 30)  # A busy machine is not an outage.
    project = Project.objects.create(slug="in-process")

    def run(scenario, **limits):
        secret = ProxyKey(project=project, name="a key", **limits).issue()

        async def as_caller():
            async with caller_with(secret) as caller:
                await until(lambda: caller.worker.redis.available and caller.worker.postgres.available)
                await scenario(caller)

        asyncio.run(as_caller())

    yield run
    ProxyKey.objects.filter(project=project).delete()
    project.delete()
    shutil.rmtree(settings.DATA_FOLDER.journal)
    settings.DATA_FOLDER.journal.mkdir()


@pytest.mark.parametrize("stream", [False, True])
def test_a_miss_and_then_a_hit_each_have_their_row_before_their_reply_ends(run, provider, stream):
    async def scenario(caller):
        first, second = [await caller.send(question(stream=stream)) for _ in range(2)]
        [miss], [_, hit] = first.rows_at_end, second.rows_at_end
        assert (miss.status, miss.usage_source, miss.usage.tokens.prompt) == ("miss", "provider", 1200)
        assert (hit.status, hit.source_request, hit.source_usage, hit.usage) == ("hit", miss.id, miss.usage, None)
        assert (second.body, second.headers["x-tt-saved-usd"], len(provider.calls)) == (first.body, "0.00039", 1)

    run(scenario)


def test_a_request_that_cannot_be_read_leaves_a_row_with_what_could(run, provider):
    async def scenario(caller):
        reply = await caller.send(question(max_tokens="many"), headers=[(b"x-tt-tags", b"a,b")])
        [row] = reply.rows_at_end
        assert (row.http_status, row.error, row.reason) == (400, "invalid_parameter", "invalid_parameter")
        assert (row.model, row.tags, provider.calls) == ("gpt-4o-mini", ("a", "b"), [])

    run(scenario)


def test_a_fault_after_the_call_keeps_its_spend_and_frees_its_lease_and_reservation(run, monkeypatch):
    async def scenario(caller):
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "_reason_not_to_store", lambda *_: 1 / 0)
            reply = await caller.send(question())
        [row] = reply.rows_at_end
        assert (reply.status, row.error, row.usage_source) == (500, "internal_error", "provider")
        assert [spent for _, _, spent in row.tallies] == [390_000]
        assert not caller.worker.exact.leading
        # A reservation that was kept would refuse this one.
        assert (await caller.send(question())).headers["x-tt-cache-status"] == "miss"

    run(scenario, budget_usd=Decimal("0.001"))


def test_a_stream_cut_off_by_a_shutdown_leaves_one_estimated_row(run, provider):
    provider.will(replies.chat_stream("A long answer.", "gpt-4o-mini", replies.USAGE)[1:], gate=threading.Event())

    async def scenario(caller):
        written = []
        caller.on_piece = written.append
        request = asyncio.create_task(caller.send(question(stream=True)))
        await until(lambda: written)
        request.cancel()
        with suppress(asyncio.CancelledError):
            await request
        [row] = journalled_rows()
        assert (request.cancelled(), row.error, row.http_status, row.usage_source) == (
            True,
            "shut_down",
            200,
            "estimated",
        )
        assert not caller.worker.exact.leading

    run(scenario)


@pytest.mark.parametrize(("body", "status"), [(question(max_tokens="many"), 400), ([], 400), (question(), 502)])
def test_a_failed_request_is_freed_without_the_garbage_collector(run, provider, request, body, status):
    """Its body may be megabytes, and the collector runs only after thousands of new objects."""
    provider.will(b"{", reset=True, headers={"content-length": "100"})
    request.addfinalizer(gc.enable)

    async def scenario(caller):
        gc.collect()
        gc.disable()
        assert (await caller.send(body)).status == status
        assert not [one for one in gc.get_objects() if type(one) is ParsedRequest]

    run(scenario)


def test_a_miss_under_the_default_settings_runs_through_at_most_31_files(run):
    files = {"tokentriage/asgi.py"}

    async def scenario(caller):
        await caller.send(question("The first request fills what is cached for good."))
        caller.at_last_byte, task = lambda _: None, asyncio.current_task()

        def note(frame, event, _):
            if frame.f_code.co_filename.startswith(PACKAGES) and asyncio.current_task() is task:
                files.add(frame.f_code.co_filename.removeprefix(f"{ROOT}/"))

        sys.setprofile(note)
        try:
            reply = await caller.send(question())
        finally:
            sys.setprofile(None)
        assert reply.headers["x-tt-cache-status"] == "miss"

    run(scenario)
    assert {"tokentriage/proxy/forward.py", "tokentriage/matcher/client.py"} < files
    assert len(files) <= 31, "\n".join(sorted(files))
