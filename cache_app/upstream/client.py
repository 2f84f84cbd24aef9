"""The HTTP client for upstreams: which headers pass each way, and what a network error becomes."""

import asyncio
import io
import logging
import socket
import time
from collections.abc import AsyncIterable
from contextvars import ContextVar
from typing import Any

import aiohttp
from yarl import URL

from cache_app.providers.errors import ProxyError
from cache_app.providers.provider import Account
from cache_app.rules.fingerprint import KEY_HEADERS
from cache_app.upstream.target import Target

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 10
MAX_REPLY_BYTES = 256 * 2**20
NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
TIMEOUT, UNREACHABLE, BROKE_OFF, NO_CREDENTIALS = (
    "upstream_timeout",
    "upstream_unreachable",
    "upstream_broke_off",
    "upstream_credentials",
)
_ROUND_TRIP_SECONDS = 0.25
"""A used connection that ends this soon was being closed as the request set out, so no model has seen the request."""
_new_sockets = ContextVar[list[aiohttp.AddrInfoType]]("the addresses that this call has connected to")

Headers = list[tuple[bytes, bytes]]

# A header that we do not know could change the answer or the account that pays, so only these are forwarded.
_FORWARDED = {
    name: name.decode()
    for name in (
        *KEY_HEADERS,
        *(b"accept", b"user-agent", b"traceparent", b"tracestate", b"x-client-request-id", b"http-referer", b"x-title"),
    )
}
# These describe the upstream's connection, its site or the shared account, not the reply.
_PRIVATE_HEADERS = frozenset(
    b"connection keep-alive transfer-encoding content-length content-encoding trailer upgrade te proxy-authenticate "
    b"date server age via alt-svc set-cookie strict-transport-security location nel report-to "
    b"openai-organization openai-project anthropic-organization-id anthropic-workspace-id".split()
)
_PRIVATE_PREFIXES = (b"cf-", b"x-tt-", b"access-control-")


def _new_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """Makes a socket, and notes that the call which wants it has no used connection."""
    _new_sockets.get().append(address)
    return socket.socket(*address[:3])


class UpstreamClient:
    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        timeout = aiohttp.ClientTimeout(connect=CONNECT_TIMEOUT_SECONDS, sock_read=timeout_seconds)
        # Idle connections go before a server's usual 5 s, so that few calls are written to one that it is closing.
        pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=4, socket_factory=_new_socket)
        self._pooled, self._unpooled = (
            aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), timeout=timeout)
            for connector in (pool, aiohttp.TCPConnector(limit=0, force_close=True))
        )
        self._preparing: dict[Account, asyncio.Future[str]] = {}

    async def prepare(self, target: Target, account: Account) -> None:
        """Fetches the account's token in a thread, once for all the calls that wait for it."""
        if not (preparing := self._preparing.get(account)):
            preparing = self._preparing[account] = asyncio.ensure_future(asyncio.to_thread(prepared, target, account))
            preparing.add_done_callback(lambda _: self._preparing.pop(account))
        if problem := await asyncio.shield(preparing):
            raise ProxyError(502, NO_CREDENTIALS, problem, retry=True)

    async def open(
        self, target: Target, method: str, url: URL, headers: dict[str, str], body: bytes | AsyncIterable[bytes]
    ) -> aiohttp.ClientResponse:
        """Send the request and wait for the reply's headers. What may have been billed is not sent again."""
        options: dict[str, Any] = {"headers": headers, "allow_redirects": False, "proxy": target.forward_proxy}
        _new_sockets.set(opened := list[aiohttp.AddrInfoType]())
        sent_at = time.monotonic()
        try:
            try:
                return await self._pooled.request(method, url, data=payload(body), **options)
            except aiohttp.ClientConnectionError as error:
                has_answered = isinstance(error, aiohttp.ServerDisconnectedError) and not isinstance(error.message, str)
                is_new = opened or isinstance(error, aiohttp.ClientConnectorError)
                if is_new or has_answered or time.monotonic() > sent_at + _ROUND_TRIP_SECONDS:
                    raise
            return await self._unpooled.request(method, url, data=payload(body), **options)
        except NETWORK_ERRORS as error:
            raise self.failure(target, error) from error

    async def read_into(self, chunks: list[bytes], target: Target, response: aiohttp.ClientResponse) -> None:
        """Reads the reply's body into `chunks`, which has as much as arrived if it breaks off."""
        size = 0
        try:
            while chunk := await response.content.readany():
                chunks.append(chunk)
                if (size := size + len(chunk)) > MAX_REPLY_BYTES:
                    raise too_large(target)
        except NETWORK_ERRORS as error:
            raise self.failure(target, error) from error

    def failure(self, target: Target, error: Exception) -> ProxyError:
        subject = f"The upstream '{target.name}'"
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            cause = "no answer" if isinstance(error, TimeoutError) else error.os_error.strerror or type(error).__name__
            message = f"{subject} could not be reached ({cause}). Check its base URL and that it is running."
            return ProxyError(502, UNREACHABLE, message, retry=True)
        if isinstance(error, TimeoutError):
            message = f"{subject} sent nothing for {self.timeout_seconds:g} s (TOKENTRIAGE_UPSTREAM_TIMEOUT_SECONDS)."
            return ProxyError(504, TIMEOUT, message, retry=True)
        return ProxyError(502, BROKE_OFF, f"{subject} broke off its reply ({type(error).__name__}).", retry=True)

    async def close(self) -> None:
        await self._pooled.close()
        await self._unpooled.close()


def prepared(target: Target, account: Account) -> str:
    """Makes the account ready, and returns why it could not."""
    try:
        account.prepare()
    except Exception as error:  # The clouds' libraries raise many kinds.
        logger.warning("The upstream '%s' has no credentials: %s", target.name, error)
        return f"The upstream '{target.name}' could not get its credentials ({type(error).__name__}). The log says why."
    return ""


def payload(body: bytes | AsyncIterable[bytes]) -> Any:
    if not isinstance(body, bytes):
        return aiter(body)
    # aiohttp writes a file object in pieces, so a large body does not hold up the event loop.
    return io.BytesIO(body) if len(body) > 2**19 else body or None


def too_large(target: Target) -> ProxyError:
    message = f"The upstream '{target.name}' sent more than {MAX_REPLY_BYTES // 2**20} MB in one piece."
    return ProxyError(502, "upstream_reply_too_large", message)


def forwarded_headers(received: dict[bytes, bytes], via: str) -> dict[str, str]:
    headers = {_FORWARDED[name]: received[name].decode("latin-1") for name in _FORWARDED.keys() & received.keys()}
    headers["content-type"] = "application/json"
    headers["via"] = f"{received[b'via'].decode('latin-1')}, {via}" if b"via" in received else via
    return headers


def relayed_headers(response: aiohttp.ClientResponse) -> Headers:
    return [
        (lowered, value)
        for name, value in response.raw_headers
        if (lowered := name.lower()) not in _PRIVATE_HEADERS and not lowered.startswith(_PRIVATE_PREFIXES)
    ]
