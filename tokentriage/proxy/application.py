"""The proxy as an ASGI application: its lifetime, and which path goes where."""

import asyncio

from cache_app.providers.errors import ProxyError
from tokentriage.proxy import gate, health, pipeline
from tokentriage.proxy.client import Client, Receive, Send
from tokentriage.proxy.headers import error_headers
from tokentriage.proxy.visit import Visit
from tokentriage.proxy.worker import Worker, running_worker


class Proxy:
    worker: Worker

    async def live(self, receive: Receive, send: Send) -> None:
        await receive()
        async with running_worker() as self.worker:
            await send({"type": "lifespan.startup.complete"})
            await receive()
            # Requests cut off at the deadline have just been cancelled, and need a turn to write their rows.
            await asyncio.sleep(0.05)
        await send({"type": "lifespan.shutdown.complete"})

    async def answer(self, client: Client) -> None:
        if probe := health.PROBES.get(client.scope["path"]):
            await probe(self.worker, client)
            return
        try:
            route = gate.route(self.worker, client)
            caller = gate.known_caller(self.worker, client) or await gate.new_caller(self.worker, client)
        except ProxyError as error:
            await client.reply(error.status, error_headers(error), error.body(gate.api_of(client)))
        else:
            await pipeline.run(Visit(self.worker, client, route, caller))
