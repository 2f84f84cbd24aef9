"""Cuts the stream that Gemini sends without `alt=sse`: one JSON array, whose objects arrive one at a time."""

import re
from itertools import pairwise

from cache_app.providers.framing import Splitter

_MARK = re.compile(rb'[{}"]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)


class ArraySplitter(Splitter):
    """An event is an object, with the bracket or the comma before it."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._scanned = self._depth = 0
        self._is_in_string = self._has_items = False

    def feed(self, chunk: bytes) -> list[bytes]:
        pending, position, ends = self._pending, self._scanned, [0]
        pending += chunk
        while True:
            if self._is_in_string:
                body = _STRING_BODY.match(pending, position)
                if pending[(position := body.end() if body else position) : position + 1] != b'"':
                    break
                position, self._is_in_string = position + 1, False
            if not (mark := _MARK.search(pending, position)):
                position = len(pending)
                break
            position = mark.end()
            if mark[0] == b'"':
                self._is_in_string = True
            else:
                self._depth += 1 if mark[0] == b"{" else -1
                if not self._depth:
                    ends.append(position)
        events = [bytes(pending[start:end]) for start, end in pairwise(ends)]
        del pending[: ends[-1]]
        self._scanned, self.pending_bytes = position - ends[-1], len(pending)
        self._has_items |= bool(events)
        return events

    def rest(self) -> bytes:
        rest, self._pending, self._scanned, self.pending_bytes = bytes(self._pending), bytearray(), 0, 0
        return rest

    def data_of(self, event: bytes) -> bytes:
        return event.lstrip(b"[], \r\n\t")

    def error_event(self, body: bytes, name: bytes = b"") -> bytes:
        return (b"," if self._has_items else b"[") + body + b"]"
