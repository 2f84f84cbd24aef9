"""A web worker's ASGI application: its lifetime, and which path goes where.

The proxy does not pass through Django's handler, which hops threads for its middleware and signals at several times
the cost of a whole hit.
"""

import asyncio
import time

from cache_app.providers.errors import ProxyError
from tokentriage.proxy import gate, health, pipeline
from tokentriage.proxy.client import Client, Message, Receive, Send
from tokentriage.proxy.headers import error_headers
from tokentriage.proxy.pages import PageRelay
from tokentriage.proxy.visit import Visit
from tokentriage.proxy.worker import Worker, running_worker


class Application:
    _worker: Worker
    _pages: PageRelay

    def __init__(self, port: int, local_workers: int) -> None:
        self._port, self._local_workers = port, local_workers

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        client, path = Client(scope, receive, send), scope["path"]
        if path.startswith("/tt/") or path in ("/", "/tt", "/favicon.ico", "/metrics"):
            await self._pages.relay(client)
        elif probe := health.PROBES.get(path):
            await probe(self._worker, client)
        else:
            await self._proxy(self._worker, client)

    async def _proxy(self, worker: Worker, client: Client) -> None:
        try:
            route = gate.route(worker, client)
            caller = gate.known_caller(worker, client) or await gate.new_caller(worker, client)
            if caller.expires_at < time.time():
                raise ProxyError(401, "expired_api_key", "This proxy key has expired, or was replaced by a new secret.")
        except ProxyError as error:
            await client.reply(error.status, error_headers(error), error.body(gate.api_of(client)))
        else:
            await pipeline.run(Visit(worker, client, route, caller))

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        async with (
            running_worker(self._port, self._local_workers) as self._worker,
            PageRelay(self._port) as self._pages,
        ):
            await send({"type": "lifespan.startup.complete"})
            await receive()
            # Requests cut off at the deadline have just been cancelled, and need a turn to write their rows.
            await asyncio.sleep(0.05)
        await send({"type": "lifespan.shutdown.complete"})
