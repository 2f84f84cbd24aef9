"""A stored reply. Fields are stored by position: add new ones at the end, with a default."""

import msgspec
from msgspec import Struct

from pricing_app.core.usage import Usage

ID_BYTES = 16


class Variation(Struct, frozen=True, array_like=True, gc=False):
    """What a rule took out of the request to normalize it."""

    values: dict[str, str]
    quoted: dict[str, list[str]]
    """The words of each value that the answer repeats."""
    answer: str


class Entry(Struct, frozen=True, array_like=True, gc=False):
    id: bytes
    """The id of the request that paid for it."""
    fingerprint: bytes
    project_id: int
    key_id: int
    endpoint: str
    model: str
    namespace: str
    tags: tuple[str, ...]
    end_users: tuple[str, ...]
    last_purge: int
    """The latest purge made before its request began. Any later one that matches covers it."""
    created_at: float
    expires_at: float
    duration_ms: int = 0
    usage: Usage | None = None
    content_type: bytes = b""
    body: bytes = b""
    alias: bytes = b""
    """The key of its normalized request."""
    variation: Variation | None = None
    part_of: bytes = b""
    """For one vector of a batch, which has an id of its own, the request that paid for it."""
    headers: tuple[tuple[bytes, bytes], ...] = ()
    """Those of the reply that clients read, such as Bedrock's token counts."""

    @property
    def served_model(self) -> str:
        return self.usage.tariff.model if self.usage else self.model


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Entry).decode


def pack(entry: Entry) -> bytes:
    # The id comes first so that a script in Redis can tell entries apart without decoding them.
    return entry.id + _encode(entry)


def unpack(packed: bytes | memoryview) -> Entry:
    return _decode(memoryview(packed)[ID_BYTES:])


MAX_QUESTION_CHARACTERS = 2000
"""For every embedder. A metered one may take more, but one sentence in pages of text hardly moves a vector."""
MAX_ANSWER_CHARACTERS = 8000
"""Kept for the guards and for reviewers. A hit replays the entry itself."""
