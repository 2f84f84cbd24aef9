"""Hosts the demo's provider, and sends its month of traffic through a worker's own pipeline."""

import asyncio
import logging
from collections.abc import Sequence
from urllib.parse import urlsplit

import msgspec
from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.models import User

from evidence_app.journal import segments
from tokentriage.dashboard.login import demo_login_path
from tokentriage.demo import fixtures, help_centre, traffic
from tokentriage.demo.provider import DemoProvider
from tokentriage.proxy import pipeline, reporting
from tokentriage.proxy.http.exchange import Client, Message
from tokentriage.proxy.worker.resources import Worker, running_worker

_REQUESTS = 3600
_HELP_CENTRE_EVERY = 6
_AT_ONCE = 12
_LABELS_LEFT = 30


async def run(port: int, address: str) -> None:
    await DemoProvider().start(urlsplit(settings.ENVIRONMENT.openai_base_url).port or 0)
    if not await User.objects.aexists():
        print("Generating a month of traffic. This takes about half a minute.", flush=True)
        reporting.logger.setLevel(logging.ERROR)  # The stopped calls are meant.
        async with running_worker(port) as worker:
            month = traffic.month(_REQUESTS)
            month += help_centre.requests([request.at for request in month[::_HELP_CENTRE_EVERY]])
            await _play(worker, sorted(month, key=lambda request: request.at))
        await asyncio.to_thread(segments.wait_until_loaded, settings.DATA_FOLDER.journal)
        await sync_to_async(fixtures.find_opportunities)()
    lines = [f"  As {role:<9}{address}{demo_login_path(f'demo-{role}')}" for role in ("admin", "finance", "reviewer")]
    print("\n".join(["", "The demo is ready. Sign in with one of these:", *lines, ""]), flush=True)
    await asyncio.Event().wait()


async def _play(worker: Worker, requests: list[traffic.Request]) -> None:
    keys = await sync_to_async(fixtures.set_up)(requests)
    while worker.matcher.state == "loading":  # noqa: ASYNC110 (the state comes from another process)
        await asyncio.sleep(0.1)
    labelled, repriced = len(requests) * 4 // 10, len(requests) * 6 // 10
    await _send_all(worker, keys, requests[:labelled])
    for slug in ("support", help_centre.PROJECT):
        await sync_to_async(fixtures.label)(slug)
    await _send_all(worker, keys, requests[labelled:repriced])
    await sync_to_async(fixtures.change_prices)(requests[repriced].at)
    await _send_all(worker, keys, requests[repriced:])
    await sync_to_async(fixtures.label)("billing", leave=_LABELS_LEFT)
    await sync_to_async(fixtures.set_budgets)()


async def _send_all(worker: Worker, keys: dict[tuple[str, str], str], requests: Sequence[traffic.Request]) -> None:
    await worker.config.reloaded_directory()
    remaining = iter(requests)

    async def send_in_turn() -> None:
        for request in remaining:
            await _send(worker, keys[request.project, request.key], request)

    await asyncio.gather(*(send_in_turn() for _ in range(_AT_ONCE)))
    await worker.matcher.idle()


async def _send(worker: Worker, key: str, request: traffic.Request) -> None:
    unread = [{"type": "http.request", "body": msgspec.json.encode(request.body), "more_body": False}]
    has_left = asyncio.Event()

    async def receive() -> Message:
        if not unread:
            await has_left.wait()
        return unread.pop() if unread else {"type": "http.disconnect"}

    async def read(message: Message) -> None:
        if request.is_stopped and b"text_delta" in message.get("body", b""):
            has_left.set()

    headers = [(b"x-api-key", key.encode()), (b"x-tt-tags", request.tags.encode())]
    if request.cache_control:
        headers.append((b"cache-control", request.cache_control.encode()))
    place = {"path": request.path, "raw_path": request.path.encode(), "query_string": b""}
    client = Client({"method": "POST", "headers": headers, **place}, receive, read)
    await pipeline.run(worker, client, dated=request.at)
    client.close()
    has_left.set()
