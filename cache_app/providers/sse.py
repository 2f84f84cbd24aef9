"""Cuts a server-sent event stream into events, keeping every byte."""

import re

from cache_app.providers.framing import Splitter

_BLANK_LINE = re.compile(rb"(?>\r\n|\r|\n){2}")


def data_of(event: bytes) -> bytes:
    """The event's data lines, joined. Empty for a comment."""
    # Unlike text, bytes split only on CR and LF.
    lines = event.splitlines()
    if len(lines) == 2 and not lines[1] and event.startswith(b"data: "):
        return lines[0][6:]
    return b"\n".join([line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")])


class EventSplitter(Splitter):
    data_of = staticmethod(data_of)

    def __init__(self) -> None:
        self._pending: list[bytes] = []
        self._tail = b""
        self.pending_bytes = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, each with its blank line."""
        if self._pending:
            # Looking at the new bytes alone keeps a huge event from being scanned again with each chunk.
            if not _BLANK_LINE.search(self._tail + chunk):
                self._keep(chunk)
                return []
            chunk = self.rest() + chunk
        if b"\r" in chunk:
            ends = [match.end() for match in _BLANK_LINE.finditer(chunk)]
            events = [chunk[start:end] for start, end in zip([0, *ends], ends, strict=False)]
            rest = chunk[ends[-1] :] if ends else chunk
        else:
            *whole, rest = chunk.split(b"\n\n")
            events = [event + b"\n\n" for event in whole]
        if rest:
            self._keep(rest)
        return events

    def rest(self) -> bytes:
        rest = b"".join(self._pending)
        self._pending, self._tail, self.pending_bytes = [], b"", 0
        return rest

    def error_event(self, body: bytes, name: bytes = b"") -> bytes:
        return (name and b"event: %b\n" % name) + b"data: %b\n\n" % body

    def _keep(self, piece: bytes) -> None:
        self._pending.append(piece)
        self._tail = (self._tail + piece[-2:])[-2:]
        self.pending_bytes += len(piece)
