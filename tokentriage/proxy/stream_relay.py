"""Passes a stream's events to the client as they come, through the reader, and keeps a copy to store."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import ClientResponse
from msgspec.structs import replace

from cache_app.providers.dialect import Reader, Reply, UncacheableReason
from cache_app.providers.errors import ProxyError
from cache_app.providers.framing import Splitter
from cache_app.upstream.client import MAX_REPLY_BYTES, NETWORK_ERRORS, too_large
from cache_app.upstream.target import Target
from tokentriage.proxy.http.exchange import CLIENT_LEFT
from tokentriage.proxy.request import ParsedRequest

_TRAILER_SECONDS = 1
"""How long a stream's last event waits for the connection's end, and anything that comes before it."""
_USAGE_SECONDS = 3
"""How long a stream whose client has left, and whose answer is complete, is read for its usage."""


class StreamRelay:
    def __init__(
        self,
        request: ParsedRequest,
        target: Target,
        response: ClientResponse,
        reader: Reader,
        splitter: Splitter,
        room: int,
    ) -> None:
        self._request, self._target, self._response = request, target, response
        self._reader, self._splitter = reader, splitter
        self._kept: list[bytes] = []
        self._room = room
        """The bytes that may still be kept."""
        self._has_ended = False

    async def relay(
        self, start: Callable[[], Awaitable[None]], *, waits: bool
    ) -> tuple[Reply, bytes, bytes | None, str]:
        """Returns the reply, its bytes, its unsent ending, and the code of any error that broke it off.

        `start` sends the status. If it `waits`, that is not done until there is an event to send that is no error.
        """
        request, client, code = self._request, self._request.client, ""
        if not waits:
            await start()
        if not self._response.content.is_eof():
            # Closing the upstream's connection is what stops it generating, and billing.
            client.watch().add_done_callback(self._hang_up)
        try:
            ending: bytes | None = await self._relay_until_last_event(start)
        except (ProxyError, *NETWORK_ERRORS) as cause:
            error = cause if isinstance(cause, ProxyError) else request.worker.upstreams.failure(self._target, cause)
            code = CLIENT_LEFT if client.is_known_to_have_left() else error.code
            # The SDKs take a stream that just ends for a whole answer.
            ending = request.route.provider.error_event(error, request.route.dialect, self._splitter)
        finally:
            self._has_ended = True
        reply = self._reader.reply()
        if self._room < 0 and not reply.flaw:
            reply = replace(reply, flaw=UncacheableReason.TOO_LARGE, text="", output_text="")
        return reply, b"".join(self._kept), ending, code

    def _hang_up(self, _: object) -> None:
        if self._has_ended:
            return
        if self._reader.is_finishing:
            asyncio.get_running_loop().call_later(_USAGE_SECONDS, self._response.close)
        else:
            self._response.close()

    async def _relay_until_last_event(self, start: Callable[[], Awaitable[None]]) -> bytes:
        """Returns the ending unsent: a client stops reading at the last event, so the row and entry come first."""
        content, client, reader = self._response.content, self._request.client, self._reader
        while chunk := await content.readany():
            piece = self._take(self._splitter.feed(chunk))
            if reader.ended or (reader.flaw is UncacheableReason.ERROR and not client.has_started):
                return piece + await self._trailer()
            if self._splitter.pending_bytes > MAX_REPLY_BYTES:
                raise too_large(self._target)
            if piece:
                if not client.has_started:
                    await start()
                await client.write(piece)
        piece = self._take([self._splitter.rest()])
        reader.read_end()
        return piece

    async def _trailer(self) -> bytes:
        content, pieces = self._response.content, []
        if not content.at_eof():
            with suppress(*NETWORK_ERRORS):
                async with asyncio.timeout(_TRAILER_SECONDS):
                    while chunk := await content.readany():
                        pieces.append(self._take(self._splitter.feed(chunk)))
        if self._splitter.pending_bytes:
            pieces.append(self._take([self._splitter.rest()]))
        return b"".join(pieces)

    def _take(self, events: list[bytes]) -> bytes:
        read, data_of = self._reader.read_event, self._splitter.data_of
        piece = b"".join([event for event in events if not (data := data_of(event)) or read(data)])
        self._room -= len(piece)
        if self._room >= 0:
            self._kept.append(piece)
        else:
            self._kept.clear()
        return piece
