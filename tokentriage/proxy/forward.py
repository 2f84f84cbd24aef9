"""One attempt at an upstream: sends the request, reads the reply, and says what the call is charged for."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import ClientResponse
from msgspec import Struct

from cache_app.providers.anthropic import cache_control
from cache_app.providers.dialect import Reader, Reply, UncacheableReason
from cache_app.providers.errors import ProxyError
from cache_app.providers.request_body import is_name
from cache_app.upstream import client as upstream
from cache_app.upstream.client import BROKE_OFF, TIMEOUT, Headers
from cache_app.upstream.resting import USUAL_REST_SECONDS, rest_seconds
from cache_app.upstream.target import Target, url_of
from evidence_app.core.outcome import Tried, UsageSource
from pricing_app.core.usage import Usage
from tokentriage.proxy.http.exchange import CLIENT_LEFT
from tokentriage.proxy.request import ParsedRequest
from tokentriage.proxy.stream_relay import StreamRelay

SHUT_DOWN, INTERNAL_ERROR = "shut_down", "internal_error"
# The provider did not fail after these, so it may have billed a call of which nothing was seen.
_MAY_BE_BILLED = ("", TIMEOUT, SHUT_DOWN, INTERNAL_ERROR)
_REQUEST_IDS = ("x-request-id", "request-id", "x-amzn-requestid", "apim-request-id")
_NOT_READ = Reply(flaw=UncacheableReason.ERROR)


class CallResult(Struct, frozen=True, kw_only=True):
    target: Target | None = None
    """Where it was sent. None if there was no call."""
    first_byte_ms: int | None = None
    failed_attempts: tuple[Tried, ...] = ()
    rest_seconds: float = USUAL_REST_SECONDS
    """How long the upstream should be left alone, if it failed."""
    http_status: int = 0
    error: str = ""
    usage_source: UsageSource = UsageSource.NONE
    usage: Usage | None = None
    provider_request_id: str = ""
    reply: Reply = _NOT_READ
    headers: Headers = []
    content_type: bytes = b""
    body: bytes = b""
    ending: bytes | None = None
    """A stream's last event, not yet sent. None for a plain reply, of which nothing has been sent."""
    is_cut_off: bool = False
    """The stream broke, and only closing the connection can tell the client so."""
    failure: BaseException | None = None
    """Why there is no reply to pass on."""

    @property
    def reported_usage(self) -> Usage | None:
        return self.usage if self.usage_source is UsageSource.PROVIDER else None


def error_code(failure: BaseException) -> str:
    if isinstance(failure, ProxyError):
        return failure.code
    return SHUT_DOWN if isinstance(failure, asyncio.CancelledError) else INTERNAL_ERROR


class Attempt:
    """Sends the client nothing but a successful stream, so after any other result another upstream can be tried."""

    def __init__(self, request: ParsedRequest, target: Target, *, has_fallback: bool = False) -> None:
        self._request, self._target, self._has_fallback = request, target, has_fallback
        self._reader: Reader | None = None
        """Set once the provider has begun a successful reply."""
        self._may_be_billed = False
        self._provider_request_id = ""
        self._http_status = 0
        """Set once the client is sure to get it, unless another upstream answers."""
        self._began_at = time.monotonic()
        self._answered_at = 0.0

    async def run(
        self,
        stream_headers: Callable[[], Headers] = list,
        *,
        keeps_stream: bool = False,
        on_job: Callable[[CallResult], Awaitable[object]] | None = None,
    ) -> CallResult:
        """Makes the call. A failure, even the task's cancellation, is in the result, with what the call had used.

        `on_job` is called before the client sees a stream's job, which it may ask after while the stream runs.
        """
        try:
            response = await self._open()
            try:
                return await self._read(response, stream_headers, keeps_stream, on_job)
            finally:
                response.release()  # Closes the connection unless the reply was read to its end.
        except (Exception, asyncio.CancelledError) as failure:
            return self._result(_NOT_READ, error_code(failure), failure=failure)

    def estimate(self) -> Usage | None:
        """What the call has used so far, once its reply has begun."""
        if not (self._reader and self._may_be_billed):
            return None
        prices = self._request.prices
        return prices.timed(prices.as_listed(self._reader.estimate()), self._request.started_at)

    async def _open(self) -> ClientResponse:
        request, target, route = self._request, self._target, self._request.route
        own, dialect, query, body = request.own_account, route.dialect, request.query.decode("latin-1"), request.body
        account = target.callers_account(own.credential, own.secret) if own.credential else target.account
        if not account.is_ready:
            await request.worker.upstreams.prepare(target, account)
        if request.parameters.stream and target.ask_stream_usage and account.takes_stream_options(route.path, query):
            body = dialect.asking_for_usage(body, request.fields)
        if request.policy.prompt_cache_marks and dialect.takes_cache_control:
            body = self._with_cache_control()
        url = url_of(account, route.escaped_path, query)
        headers = upstream.forwarded_headers(request.client.headers, request.worker.via) | own.headers
        for name, value in request.providers_headers:
            headers[name.decode()] = value.decode("latin-1")
        if upload := request.upload:
            headers |= {"content-type": upload.content_type.decode("latin-1"), "content-length": str(upload.size)}
        headers |= account.sign(route.method, url, headers, body)
        self._may_be_billed = dialect.is_billed
        return await request.worker.upstreams.open(target, route.method, url, headers, upload or body)

    async def _read(
        self,
        response: ClientResponse,
        own_headers: Callable[[], Headers],
        keeps_stream: bool,
        on_job: Callable[[CallResult], Awaitable[object]] | None,
    ) -> CallResult:
        request, content_type, headers = self._request, self._read_head(response), upstream.relayed_headers(response)
        reader, more = self._reader, dict[str, Any](headers=headers, content_type=content_type)
        if reader and (splitter := request.route.dialect.splitter_for(content_type, bool(request.parameters.stream))):
            self._http_status, room = response.status, request.worker.max_entry_bytes if keeps_stream else 0
            relay = StreamRelay(request, self._target, response, reader, splitter, room)

            async def start() -> None:
                if on_job and reader.job:
                    await on_job(self._result(reader.reply(), ""))
                await request.client.start(response.status, headers + own_headers())

            # A stream can fail in its first event too, and the client must not have the status of one that is dropped.
            reply, body, ending, error = await relay.relay(start, waits=self._has_fallback or bool(on_job))
            more |= {"ending": ending or b"", "is_cut_off": ending is None}
        else:
            reply, body = await self._read_whole(response)
            self._http_status = response.status
            error = CLIENT_LEFT if request.client.is_known_to_have_left() else ""
            if response.status >= 429:
                more["rest_seconds"] = rest_seconds(response.headers)
        return self._result(reply, error or self._error_in(reply), body=body, **more)

    def _result(self, reply: Reply, error: str, **rest: Any) -> CallResult:
        usage_source, usage = self._charge(reply, error)
        return CallResult(
            target=self._target,
            first_byte_ms=round(((self._answered_at or time.monotonic()) - self._began_at) * 1000),
            http_status=self._http_status,
            error=error,
            usage_source=usage_source,
            usage=usage,
            provider_request_id=self._provider_request_id,
            reply=reply,
            **rest,
        )

    def _with_cache_control(self) -> bytes:
        request, target = self._request, self._target
        if cache_control.has_marks(request.body):
            return request.body
        card = request.prices.card_for(target.tariff(request.model, request.route.path))
        account = request.caller.project_id, target.identity, request.own_account.identity
        found = cache_control.boundaries(request.fields, account)
        min_tokens = card.prompt_cache_min_tokens if card else None
        marks = request.worker.prefixes.worth_marking(found, request.started_at, min_tokens)
        return cache_control.marked(request.body, request.fields, marks) if marks else request.body

    def _read_head(self, response: ClientResponse) -> bytes:
        """Reads the reply's status and headers, and returns its content type."""
        request, target, headers = self._request, self._target, response.headers
        self._answered_at = time.monotonic()
        if not 200 <= response.status <= 599:
            raise ProxyError(502, BROKE_OFF, f"The upstream '{target.name}' sent status {response.status}.")
        request_id = next(filter(None, map(headers.get, _REQUEST_IDS)), "")
        self._provider_request_id = request_id[:128] if request_id.isprintable() else ""
        if response.status >= 300:
            self._may_be_billed = False
        elif reader := request.route.dialect.reader:
            # Azure's Responses echo the deployment's name, and give the model's in a header.
            served = headers.get("x-ms-served-model")
            tariff = target.tariff(request.model, request.route.path, served if is_name(served) else "")
            self._reader = reader(request.fields, tariff)
            self._reader.read_head(headers)
        return headers.get("content-type", "application/json").encode(errors="replace")

    async def _read_whole(self, response: ClientResponse) -> tuple[Reply, bytes]:
        """Reads a plain reply, even if the client has left: the call is billed anyway, and a retry can then hit."""
        chunks: list[bytes] = []
        try:
            await self._request.worker.upstreams.read_into(chunks, self._target, response)
        finally:
            body = b"".join(chunks)
            chunks.clear()
            if self._reader:
                self._reader.read_body(body)  # One that broke off is read too, for the estimate.
        return self._reader.reply() if self._reader else _NOT_READ, body

    def _error_in(self, reply: Reply) -> str:
        if not self._reader:
            return UncacheableReason.ERROR if self._http_status >= 300 else ""
        is_cut_off = reply.flaw is UncacheableReason.UNFINISHED and not (reply.usage or reply.job)
        return reply.flaw if reply.flaw and (is_cut_off or reply.flaw is UncacheableReason.ERROR) else ""

    def _charge(self, reply: Reply, error: str) -> tuple[UsageSource, Usage | None]:
        """Decides what a call that has ended is charged for."""
        reader = self._reader
        if not self._may_be_billed:
            return UsageSource.NONE, None
        if reply.usage:
            return UsageSource.PROVIDER, self._request.prices.timed(reply.usage, self._request.started_at)
        if reply.job:
            return UsageSource.MISSING, None
        if reader and (not reply.flaw or reader.has_output or error == CLIENT_LEFT):
            return UsageSource.ESTIMATED, self.estimate()
        return UsageSource.MISSING if error in _MAY_BE_BILLED else UsageSource.NONE, None
