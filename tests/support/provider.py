"""A provider on loopback. It answers each call differently, unless a test has scripted the reply."""

import asyncio
import itertools
import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field, replace

from aiohttp import web

from tests.support import clouds, replies


@dataclass
class Call:
    method: str
    path: str
    query: str
    headers: dict
    body: bytes
    raw_path: str = ""
    finished: bool = False
    cut_off: bool = False

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Script:
    """`content` is JSON, bytes, or a list of pieces to stream. None means the usual answer."""

    content: object = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0
    pause: float = 0
    gate: threading.Event | None = None
    """The reply, or a stream's second piece, waits for it."""
    reset: bool = False
    compress: bool = False


class Provider:
    def __init__(self):
        self.calls = []
        self.scripts = deque()
        self.answer = None
        """A function from a call to its script, for when none is queued."""
        self.account = None
        """The same for the product's own polls, which come at any time and are not among the calls."""
        self._numbers = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.url = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()

    def will(self, content=None, **options):
        self.scripts.append(Script(content, **options))

    def reset(self):
        self.calls, self.answer, self.account = [], None, None
        self.scripts.clear()

    def close(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        application = web.Application(client_max_size=2**28)
        application.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(application, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, request):
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(
            request.method, request.path, request.query_string, headers, await request.read(), request.rel_url.raw_path
        )
        if call.method == "GET" and "via" not in headers and re.search("/(responses|batches|files)/", call.path):
            script = self.account(call) if self.account else Script({}, 404)
        else:
            self.calls.append(call)
            script = self.scripts.popleft() if self.scripts else self.answer(call) if self.answer else Script()
        if script.content is None and (found := clouds.usual(call.raw_path, f"Answer number {len(self.calls)}.")):
            script = replace(script, content=found[0], headers=found[1] | script.headers)
        try:
            response = await self._reply(
                request, script, self._usual(call) if script.content is None else script.content
            )
        except (asyncio.CancelledError, ConnectionError):
            call.cut_off = True
            raise asyncio.CancelledError from None
        call.finished = True
        return response

    async def _reply(self, request, script, content):
        await asyncio.sleep(script.delay)
        is_stream = isinstance(content, list)
        pieces = content if is_stream else [content if isinstance(content, bytes) else replies.dumps(content)]
        if not is_stream:
            await _wait_for(script.gate)
        content_type = "text/event-stream; charset=utf-8" if is_stream else "application/json"
        response = web.StreamResponse(status=script.status, headers={"content-type": content_type} | script.headers)
        if script.compress:
            response.enable_compression()
        await response.prepare(request)
        for piece in pieces:
            await response.write(piece)
            await _wait_for(script.gate)
            await asyncio.sleep(script.pause)
        if script.reset:
            await asyncio.sleep(0.05)
            request.transport.abort()
        else:
            with suppress(ConnectionError):
                await response.write_eof()
        return response

    def _usual(self, call):
        if call.path.endswith("/models"):
            return {"object": "list", "data": [{"id": "a-model", "type": "model"}], "has_more": False}
        if call.path.endswith(("count_tokens", "input_tokens")):
            return {"object": "response.input_tokens", "input_tokens": 42}
        request, number = call.json, next(self._numbers)
        text, model, stream = f"Answer number {number}.", request.get("model"), request.get("stream")
        if call.path.endswith("/embeddings"):
            return replies.embeddings(request["input"], model)
        if call.path.endswith("/responses"):
            return (replies.response_stream if stream else replies.response)(text, model, f"resp_{number}")
        if call.path.endswith("/messages"):
            return (replies.message_stream if stream else replies.message)(text, model)
        wants_usage = (request.get("stream_options") or {}).get("include_usage")
        return replies.chat_stream(text, model, wants_usage and replies.USAGE) if stream else replies.chat(text, model)


async def _wait_for(gate):
    while gate and not gate.is_set():  # noqa: ASYNC110 (the gate belongs to the test's thread)
        await asyncio.sleep(0.01)
