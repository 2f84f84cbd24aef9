"""Reads calls from JSON Lines: our own form, LiteLLM's logging payload, and OpenAI's batch files."""

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import urlsplit

import msgspec
from msgspec import Raw, Struct

from cache_app.providers import DIALECTS
from cache_app.providers.dialect import Dialect, Json
from cache_app.providers.needs import member
from evidence_app.simulation.timestamps import read_time

MAX_LINE_CHARACTERS = 128 * 2**20
_NULL = Raw(b"null")
_LITELLM_HIDDEN = (b"redacted-by-litellm", b"litellm_truncated")
_LITELLM_PATHS = {"completion": "chat/completions", "embedding": "embeddings", "responses": "responses"}
_encode = msgspec.json.Encoder().encode


class Call(NamedTuple):
    place: str | int
    at: float
    dialect: Dialect
    provider: str
    key: str
    request: bytes
    response: bytes
    """A body, a stream, a JSON list of a stream's events, or empty if the log has none."""
    has_failed: bool = False
    seconds: float = 0


class _Line(Struct, gc=False):
    timestamp: Any = None
    path: str | None = None
    key: str | int | None = None
    status: int | str | None = None
    request: Raw = _NULL
    response: Raw = _NULL
    # OpenAI's batch files
    custom_id: str | None = None
    url: str | None = None
    body: Raw = _NULL
    # LiteLLM
    call_type: str | None = None
    cache_hit: Any = None


_decode = msgspec.json.Decoder(_Line).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class LogReader:
    """A line that cannot be read goes to `on_bad_line`, and the rest go on."""

    def __init__(self, on_bad_line: Callable[[str | int, str], None]) -> None:
        self.on_bad_line = on_bad_line
        self.seen = Counter[str]()
        self._inputs: dict[str, Call] = {}
        self._outputs: dict[str, tuple[str | int, Json]] = {}

    def read(self, file: BinaryIO, name: str = "") -> Iterator[Call]:
        stream: Any = io.BufferedReader(file, 2**20)
        if stream.peek(2).startswith(b"\x1f\x8b"):
            stream = gzip.GzipFile(fileobj=stream)
        number = 0
        try:
            if stream.peek(2).startswith((b"\xff\xfe", b"\xfe\xff")):
                raise OSError("it is saved as UTF-16, and must be UTF-8")
            text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise OSError(f"a line is longer than {MAX_LINE_CHARACTERS // 2**20} MB")
                place = f"{name}:{number}" if name else number
                try:
                    if not line.isspace() and (call := self._call(line, place)):
                        yield call
                except (ValueError, RecursionError) as error:
                    self.on_bad_line(place, "it is not UTF-8" if isinstance(error, UnicodeError) else str(error))
        except (OSError, EOFError, zlib.error) as error:
            self.on_bad_line(f"{name}:{number + 1}" if name else number + 1, f"the file cannot be read on: {error}")

    def unanswered(self) -> Iterator[Call]:
        """Once all files are read, the batch requests whose output was in none of them."""
        for place, _ in self._outputs.values():
            self.on_bad_line(place, "a batch output needs its input file too, which has the request")
        yield from self._inputs.values()

    def _call(self, text: str, place: str | int) -> Call | None:
        if text.startswith("["):
            raise ValueError("it starts a JSON array, and a log has one object on each line (jq -c '.[]' makes one)")
        line = _decode(text)
        if line.call_type and line.cache_hit is True:
            self.seen["cached by LiteLLM"] += 1
            return None
        if line.call_type:
            return _from_litellm(msgspec.json.decode(text), place)
        if line.custom_id is not None and line.request == _NULL:
            return self._from_batch(line, line.custom_id, place)
        if line.request == _NULL or not line.path:
            raise ValueError("it needs 'timestamp', 'path', 'request' and 'response'")
        at, has_zone = read_time(line.timestamp)
        self.seen["zoned" if has_zone else "zoneless"] += 1
        request, response, status = _unquoted(line.request), _unquoted(line.response), line.status
        if b'"body"' in response and response.startswith(b"{") and "body" in (outer := _decode_fields(response)):
            response = _unquoted(outer["body"])
            status = bytes(outer.get("status_code") or outer.get("status") or b"").decode()
        has_failed = str(status).isdecimal() and int(status or 0) >= 300
        return Call(place, at, *_route(line.path), str(line.key or ""), request, response, has_failed)

    def _from_batch(self, line: _Line, custom_id: str, place: str | int) -> Call | None:
        if custom_id in (self._inputs if line.url else self._outputs):
            raise ValueError("its custom_id is used twice; give each batch's input and then its output")
        if line.url:
            self._inputs[custom_id] = Call(place, 0, *_route(line.url), "", bytes(line.body), b"")
            self.seen["batch"] += 1
        else:
            self._outputs[custom_id] = place, msgspec.json.decode(line.response, type=Json | None) or {}
        if custom_id not in self._inputs or custom_id not in self._outputs:
            return None
        # A batch's requests are all sent at once, so they keep one time.
        output = self._outputs.pop(custom_id)[1]
        answered = {"response": _encode(output.get("body")), "has_failed": output.get("status_code") != 200}
        return self._inputs.pop(custom_id)._replace(**answered)  # type: ignore[arg-type]


def _unquoted(value: Raw) -> bytes:
    """A body may be logged as JSON, or as a string that holds it."""
    content = bytes(value)
    if content.startswith(b'"'):
        return msgspec.json.decode(content, type=str).encode()
    return b"" if content == b"null" else content


@lru_cache(maxsize=1024)
def _route(address: str) -> tuple[Dialect, str]:
    path = "/" + urlsplit(address.strip()).path.strip("/")
    for dialect in DIALECTS.values():
        if path.endswith(dialect.path.removeprefix("/v1")):
            return dialect, path.split("/")[2] if path.startswith("/u/") else str(dialect.api or "openai")
    raise ValueError(f"the path {path[:80]} is not proxied")


def _from_litellm(payload: Json, place: str | int) -> Call:
    kind, response = payload["call_type"], payload.get("response")
    if kind == "anthropic_messages":  # LiteLLM logs most of these replies in OpenAI's form.
        path = "messages" if member(response, "type") == "message" else "chat/completions"
    elif not (path := _LITELLM_PATHS.get(kind.removeprefix("a"), "")):
        raise ValueError(f"calls of the type {kind[:40]!r} are not proxied")
    dialect, provider = _route(path)[0], str(payload.get("custom_llm_provider") or "openai")
    parameters = payload.get("model_parameters")
    request = (parameters if isinstance(parameters, dict) else {}) | {
        "model": str(payload.get("model") or "").removeprefix(f"{provider}/"),
        "input" if path in ("embeddings", "responses") else "messages": payload.get("messages"),
        "stream": bool(payload.get("stream")),
    }
    body = _encode(request)
    if not payload.get("messages") or any(mark in body for mark in _LITELLM_HIDDEN):
        raise ValueError("LiteLLM has left out, redacted or cut short its messages")
    at = read_time(payload.get("startTime")).seconds
    seconds = max(read_time(payload["endTime"]).seconds - at, 0) if payload.get("endTime") else 0
    key = str(member(payload.get("metadata"), "user_api_key_hash") or "")
    reply = _encode(_with_cache_writes(response)) if isinstance(response, dict) and response else b""
    return Call(place, at, dialect, provider, key, body, reply, payload.get("status") == "failure", seconds)


def _with_cache_writes(response: Json) -> Json:
    """LiteLLM counts Anthropic's cache writes in the prompt, and names them its own way."""
    usage = response.get("usage")
    if isinstance(usage, dict) and "prompt_tokens" in usage and (written := usage.get("cache_creation_input_tokens")):
        details = usage.get("prompt_tokens_details")
        usage["prompt_tokens_details"] = (details if isinstance(details, dict) else {}) | {
            "cache_write_tokens": written
        }
    return response
