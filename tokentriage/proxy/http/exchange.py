"""The caller's side of one request, over ASGI: reads its body within the worker's memory, and writes the reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, BinaryIO

import msgspec

from cache_app.providers.errors import ProxyError
from cache_app.upstream.client import Headers
from tokentriage.proxy.http.compression import DECOMPRESSORS, decompressed

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

JSON = (b"content-type", b"application/json")
CLIENT_LEFT = "client_left"
BODY_HAS_ARRIVED = "tokentriage.body_has_arrived"
"""Set in a request's ASGI scope once reading its body cannot block."""
_UPLOAD_PAUSE_SECONDS = 60
_LARGE_BODY_BYTES = 2**20
_ROOM_WAIT_SECONDS = 10


def client_left() -> ProxyError:
    return ProxyError(499, CLIENT_LEFT, "The client closed the connection.")


def _too_large(limit: int, when: str = "") -> ProxyError:
    return ProxyError(413, "request_too_large", f"The request body is over the limit of {limit / 2**20:g} MB{when}.")


def _no_room() -> ProxyError:
    message = (
        "This worker holds as many request bodies as it may (TOKENTRIAGE_MAX_IN_FLIGHT_MB, or for uploads "
        "TOKENTRIAGE_MAX_UPLOAD_MB). Try again."
    )
    return ProxyError(503, "too_much_in_flight", message, retry=True, retry_after=1)


class BodyRoom:
    """A ceiling on the bytes of request bodies that one worker holds. Large ones may fill only half of it."""

    def __init__(self, ceiling_bytes: int) -> None:
        self._ceiling, self._taken = ceiling_bytes, 0

    async def grow(self, held: int, size: int) -> bool:
        """Raises one body's part from `held` to `size`. False if there is still no room after a wait."""
        ceiling = self._ceiling // 2 if size > _LARGE_BODY_BYTES else self._ceiling
        give_up_at = time.monotonic() + _ROOM_WAIT_SECONDS
        # A body that is alone is always let in, or a ceiling set too low would refuse it for ever.
        while (others := self._taken - held) and others + size > ceiling:
            if time.monotonic() > give_up_at:
                return False
            await asyncio.sleep(0.05)
        self._taken += size - held
        return True

    def release(self, held: int) -> None:
        self._taken -= held


class Client:
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        if len(self.headers) < len(scope["headers"]):
            self.headers = _joined(scope["headers"])
        self.has_started = False
        self._receive, self._send = receive, send
        self._watcher: asyncio.Future[Any] | None = None
        self._is_blocked = False
        self._room: BodyRoom | None = None
        self._body_bytes = 0
        self.spool: BinaryIO | None = None
        """The file that holds an upload."""

    async def read_body(self, limit: int, room: BodyRoom) -> bytes:
        """Reads the whole body, decompressed, which keeps its place in `room` until `close`."""
        encoding = self.headers.get(b"content-encoding", b"identity").lower()
        if encoding != b"identity" and encoding not in DECOMPRESSORS:
            raise ProxyError(415, "compressed_body", "Content-Encoding must be gzip or zstd, or be left out.")
        chunks: list[bytes] = []
        await self.read_into(chunks.append, limit, room)
        body = b"".join(chunks)
        if encoding == b"identity":
            return body
        chunks, size = [], 0
        async for piece in decompressed(body, encoding):
            if (size := size + len(piece)) > limit:
                raise _too_large(limit, ", once it is decompressed")
            if not await self._take_room(room, size):
                raise _no_room()
            chunks.append(piece)
        return b"".join(chunks)

    async def read_into(self, write: Callable[[bytes], object], limit: int, room: BodyRoom) -> None:
        size, received = int(self.headers.get(b"content-length", 0)), 0
        has_room = has_more = True
        while (size := max(size, received)) <= limit:
            if has_room and size > self._body_bytes:
                has_room = await self._take_room(room, size)
            if not has_more:
                break
            chunk, has_more = await self._next_chunk()
            received += len(chunk)
            if has_room:  # Without room it is still read to its end, or a client busy sending would miss the reply.
                write(chunk)
        if size > limit:
            raise _too_large(limit)
        if not has_room:
            raise _no_room()

    async def _take_room(self, room: BodyRoom, size: int) -> bool:
        if size > self._body_bytes:
            if not await room.grow(self._body_bytes, size):
                return False
            self._room, self._body_bytes = room, size
        return True

    def close(self) -> None:
        if self._room:
            self._room.release(self._body_bytes)
        if self.spool:
            self.spool.close()

    async def _next_chunk(self) -> tuple[bytes, bool]:
        if BODY_HAS_ARRIVED in self.scope:
            message = await self._receive()
        else:
            try:
                async with asyncio.timeout(_UPLOAD_PAUSE_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise ProxyError(408, "request_timeout", "The request body stopped arriving.", retry=True) from None
        if message["type"] != "http.request":
            raise client_left()
        return message["body"], message["more_body"]

    def watch(self) -> asyncio.Future[Any]:
        """A future that is done when the client leaves or the reply ends. It costs a task, so it is made on demand."""
        if self._watcher is None:
            self._watcher = asyncio.ensure_future(self._receive())
        return self._watcher

    def has_left(self) -> bool:
        return self.watch().done()

    def is_known_to_have_left(self) -> bool:
        return self._watcher is not None and self._watcher.done()

    def is_listening(self) -> bool:
        return not self._is_blocked

    async def reply(self, status: int, headers: Headers, body: bytes) -> None:
        headers.append((b"content-length", b"%d" % len(body)))
        self.has_started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        await self._send({"type": "http.response.body", "body": body})

    async def reply_json(self, status: int, content: Any) -> None:
        await self.reply(status, [JSON], msgspec.json.encode(content))

    async def start(self, status: int, headers: Headers) -> None:
        self.has_started = True
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, piece: bytes) -> None:
        self._is_blocked = True
        await self._send({"type": "http.response.body", "body": piece, "more_body": True})
        self._is_blocked = False

    async def end(self, piece: bytes) -> None:
        await self._send({"type": "http.response.body", "body": piece})


def _joined(headers: Headers) -> dict[bytes, bytes]:
    values: dict[bytes, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name, []).append(value)
    return {name: b",".join(parts) for name, parts in values.items()}
