"""Cuts AWS's binary event stream into frames.

A frame is its length, its headers' length and a CRC of those, then headers, a payload, and a CRC of all before it.
"""

import struct
import zlib
from functools import lru_cache

import msgspec

from cache_app.providers.framing import Splitter

_LENGTHS, _NUMBER = struct.Struct(">II"), struct.Struct(">I")
_PRELUDE_BYTES, _SMALLEST_FRAME = 12, 16
_BYTES, _STRING = 6, 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""The size of a header's value, by its type."""
_DAMAGED = b"damaged"
"""Not JSON, so that a reader takes the reply for unreadable."""


class _Chunk(msgspec.Struct, gc=False):
    bytes: bytes


_decode_chunk = msgspec.json.Decoder(_Chunk).decode


def frame(headers: dict[bytes, bytes], payload: bytes) -> bytes:
    packed = b"".join(
        bytes([len(name), *name, _STRING]) + len(value).to_bytes(2) + value for name, value in headers.items()
    )
    lengths = _LENGTHS.pack(len(packed) + len(payload) + _SMALLEST_FRAME, len(packed))
    content = lengths + _NUMBER.pack(zlib.crc32(lengths)) + packed + payload
    return content + _NUMBER.pack(zlib.crc32(content))


@lru_cache(maxsize=64)
def _event_type(packed: bytes) -> bytes | None:
    """The type that the headers give. None for an exception or an error."""
    headers, position = {}, 0
    while position < len(packed):
        name = packed[position + 1 : (position := position + 1 + packed[position])]
        kind, position = packed[position], position + 1
        if kind in (_BYTES, _STRING):
            size, position = int.from_bytes(packed[position : position + 2]), position + 2
        else:
            size = _FIXED_SIZES[kind]
        headers[name] = packed[position : (position := position + size)]
    return headers[b":event-type"] if headers[b":message-type"] == b"event" else None


class FrameSplitter(Splitter):
    def __init__(self) -> None:
        self._pending = bytearray()
        self._is_lost = False
        """A frame's length was damaged, so no later one can be found."""

    def feed(self, chunk: bytes) -> list[bytes]:
        pending, frames, start = self._pending, [], 0
        pending += chunk
        while len(pending) - start >= _PRELUDE_BYTES:
            length, checksum = struct.unpack_from(">I4xI", pending, start)
            if self._is_lost or length < _SMALLEST_FRAME or zlib.crc32(pending[start : start + 8]) != checksum:
                self._is_lost, length = True, len(pending) - start
            elif len(pending) - start < length:
                break
            frames.append(bytes(pending[start : (start := start + length)]))
        del pending[:start]
        self.pending_bytes = len(pending)
        return frames

    def rest(self) -> bytes:
        rest, self._pending, self.pending_bytes = bytes(self._pending), bytearray(), 0
        return rest

    def data_of(self, event: bytes) -> bytes:
        """A model's own event, out of its base64; or any other as a JSON object with its type for the one key."""
        if not event:
            return b""
        try:
            if len(event) < _SMALLEST_FRAME or zlib.crc32(event[:-4]) != int.from_bytes(event[-4:]):
                return _DAMAGED
            start = _PRELUDE_BYTES + _LENGTHS.unpack_from(event)[1]
            kind, payload = _event_type(event[_PRELUDE_BYTES:start]), event[start:-4]
            if kind is None:
                return b'{"type":"error","error":true}'
            return _decode_chunk(payload).bytes if kind == b"chunk" else b'{"%b":%b}' % (kind, payload or b"{}")
        except (LookupError, ValueError):
            return _DAMAGED

    def error_event(self, body: bytes, name: bytes = b"") -> bytes:
        headers = {b":exception-type": b"modelStreamErrorException", b":content-type": b"application/json"}
        return frame(headers | {b":message-type": b"exception"}, body)
