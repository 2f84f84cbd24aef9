"""Reads calls from a log: our own form, LiteLLM's logging payload, and OpenAI's batch files."""

import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import msgspec
from msgspec import Raw, Struct

from cache_app.providers.lenient_json import repaired
from cache_app.providers.request_body import Json
from evidence_app.simulation import litellm
from evidence_app.simulation.calls import Call, modifiers_of, route, with_plain_numbers
from evidence_app.simulation.records import records
from evidence_app.simulation.timestamps import read_time

_NULL = Raw(b"null")
_FAILED = re.compile(r'"?[3-5]\d\d\b')
_encode = msgspec.json.Encoder().encode


class _Line(Struct, gc=False):
    timestamp: Any = None
    path: str | None = None
    key: str | int | None = None
    status: float | str | None = None
    request: Raw = _NULL
    response: Raw = _NULL
    # OpenAI's batch files
    custom_id: str | int | None = None
    url: str | None = None
    body: Raw = _NULL
    # LiteLLM
    call_type: str | None = None
    cache_hit: Any = None


_decode = msgspec.json.Decoder(_Line, strict=False).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class LogReader:
    """Reads the files of one log. It reports a line that it cannot read to `on_bad_line`, and goes on."""

    def __init__(self, on_bad_line: Callable[[str | int, str], None]) -> None:
        self.on_bad_line = on_bad_line
        self.seen = Counter[str]()
        self._inputs: dict[str, Call] = {}
        self._outputs: dict[str, tuple[str | int, Json]] = {}

    def read(self, file: BinaryIO, name: str = "") -> Iterator[Call]:
        number = 0
        try:
            texts, are_lines = records(file)
            self.seen["not in lines"] += not are_lines
            for number, text in enumerate(texts, 1):
                place = f"{name}:{number}" if name else number
                try:
                    if not text.isspace() and (call := self._lenient_call(text, place)):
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

    def _lenient_call(self, text: str, place: str | int) -> Call | None:
        """Reads a line, repairing its JSON if needed: Python writes NaN, and JavaScript may cut an emoji in half."""
        try:
            return self._call(text, place)
        except msgspec.DecodeError:
            return self._call(repaired(text.encode())[0].decode(), place)

    def _call(self, text: str, place: str | int) -> Call | None:
        line = _decode(text)
        if line.call_type and str(line.cache_hit).lower() in ("true", "1", "1.0"):
            self.seen["cached by LiteLLM"] += 1
            return None
        if line.call_type:
            return litellm.call_of(text, place)
        if line.custom_id is not None and line.request == _NULL:
            return self._from_batch(line, str(line.custom_id), place)
        if line.request == _NULL or not line.path:
            raise ValueError("it needs 'timestamp', 'path', 'request' and 'response'")
        at, has_zone = read_time(line.timestamp)
        self.seen["zoned" if has_zone else "zoneless"] += 1
        request, response, status = _unquoted(line.request), _unquoted(line.response), line.status
        if b'"body"' in response and response.startswith(b"{") and "body" in (outer := _decode_fields(response)):
            response = _unquoted(outer["body"])
            status = bytes(outer.get("status_code") or outer.get("status") or b"").decode()
        has_failed, response = bool(_FAILED.match(str(status))), with_plain_numbers(response)
        key, modifiers = str(line.key or ""), modifiers_of(line.path)
        return Call(place, at, *route(line.path), key, request, response, has_failed, modifiers=modifiers)

    def _from_batch(self, line: _Line, custom_id: str, place: str | int) -> Call | None:
        if custom_id in (self._inputs if line.url else self._outputs):
            raise ValueError("its custom_id is used twice; give each batch's input and then its output")
        if line.url:
            self._inputs[custom_id] = Call(place, 0, *route(line.url), "", bytes(line.body), b"", is_batched=True)
            self.seen["batch"] += 1
        else:
            self._outputs[custom_id] = place, msgspec.json.decode(line.response, type=Json | None) or {}
        if custom_id not in self._inputs or custom_id not in self._outputs:
            return None
        # A batch's requests are all sent at once, so they keep one time.
        output = self._outputs.pop(custom_id)[1]
        has_failed = not str(output.get("status_code")).startswith("2")
        response = with_plain_numbers(_encode(output.get("body")))
        return self._inputs.pop(custom_id)._replace(response=response, has_failed=has_failed)


def _unquoted(value: Raw) -> bytes:
    """Returns a body that was logged either as JSON or as a string that holds it."""
    content = bytes(value)
    if content.startswith(b'"'):
        return msgspec.json.decode(content, type=str).encode()
    return b"" if content == b"null" else content
