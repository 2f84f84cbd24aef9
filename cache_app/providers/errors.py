"""The proxy's own errors, written as the caller's API would write them."""

import msgspec

from cache_app.providers.dialect import Api

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class ProxyError(Exception):
    """The message says what was wrong and what to change. `code` is also the row's `error`."""

    def __init__(self, status: int, code: str, message: str, *, retry: bool = False, retry_after: int = 0) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry = retry
        self.retry_after = retry_after

    def body(self, api: Api, request_id: str | None = None) -> bytes:
        if api is Api.ANTHROPIC:
            kind = _ANTHROPIC_TYPES.get(self.status, "api_error" if self.status >= 500 else "invalid_request_error")
            error = {"type": kind, "message": str(self)}
            return msgspec.json.encode({"type": "error", "error": error, "request_id": request_id})
        return msgspec.json.encode({"error": self._openai_error()})

    def event(self, api: Api, *, typed_events: bool) -> bytes:
        """The same as the last event of a stream whose status has already gone out."""
        if not typed_events:
            return b"data: " + self.body(api) + b"\n\n"
        data = self.body(api)
        if api is Api.OPENAI:
            # Responses' own error event is flat, but the SDK raises only on a nested one, so this is both.
            data = msgspec.json.encode(self._openai_error() | {"type": "error", "error": self._openai_error()})
        return b"event: error\ndata: " + data + b"\n\n"

    def _openai_error(self) -> dict[str, str | None]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"message": str(self), "type": kind, "param": None, "code": self.code}
