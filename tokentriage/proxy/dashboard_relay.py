"""Hands requests for the pages and the API to the page server.

It is a process of its own because a thread that builds an export would hold the interpreter's lock, and every proxied
request would wait its turn.
"""

import asyncio

import aiohttp
from django.conf import settings
from yarl import URL

from cache_app.providers.errors import ProxyError
from cache_app.upstream.client import NETWORK_ERRORS, payload
from tokentriage.proxy.http.exchange import BodyRoom, Client

_HOP_HEADERS = (b"connection", b"keep-alive", b"transfer-encoding", b"te", b"upgrade", b"expect", b"date")
_START_TRIES = 150
"""Tries to connect, a tenth of a second apart, while the page server starts or restarts."""


class PageRelay:
    def __init__(self, port: int) -> None:
        # Apart from the proxy's, since these bodies are read before anyone has signed in.
        self._room = BodyRoom(4 * settings.DATA_UPLOAD_MAX_MEMORY_SIZE)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(settings.DATA_FOLDER.socket("pages", port), limit=200, force_close=True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def relay(self, client: Client) -> None:
        try:
            body = await client.read_body(settings.DATA_UPLOAD_MAX_MEMORY_SIZE, self._room)
            response = await self._open(client, body)
        except ProxyError as error:
            await client.reply_json(error.status, {"detail": str(error)})
            return
        async with response:
            headers = [pair for pair in response.raw_headers if pair[0].lower() not in _HOP_HEADERS]
            await client.start(response.status, headers)
            try:
                while chunk := await response.content.readany():
                    await client.write(chunk)
                    if client.has_left():
                        return
            except NETWORK_ERRORS:
                return  # Left unfinished, the connection is closed, so half an export cannot pass for a whole.
            await client.end(b"")

    async def _open(self, client: Client, body: bytes) -> aiohttp.ClientResponse:
        scope = client.scope
        target = scope["raw_path"] + (scope["query_string"] and b"?" + scope["query_string"])
        headers = [
            (name.decode(), value.decode("latin-1"))
            for name, value in scope["headers"]
            if name not in (*_HOP_HEADERS, b"content-length", b"content-encoding", b"x-tt-peer")
        ]
        # Behind a reverse proxy, the last address is the one that it added itself.
        forwarded = settings.ENVIRONMENT.public_url and client.headers.get(b"x-forwarded-for", b"").rpartition(b",")[2]
        peer = forwarded.strip().decode("latin-1") if forwarded else (scope["client"] or [""])[0]
        headers.append(("x-tt-peer", peer))
        url = URL(f"http://pages{target.decode('latin-1')}", encoded=True)
        for _ in range(_START_TRIES):
            try:
                return await self._session.request(
                    scope["method"], url, headers=headers, data=payload(body), allow_redirects=False
                )
            except aiohttp.ClientConnectorError:
                await asyncio.sleep(0.1)
            except NETWORK_ERRORS:
                break
        raise ProxyError(503, "pages_unavailable", "The page server is not answering. Try again shortly.")
