"""Request ids are version 7 UUIDs. They sort by time, so one index serves both look-up and period."""

import random
from datetime import UTC, datetime, timedelta
from uuid import UUID

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_VERSION_AND_VARIANT = 0x7 << 76 | 0x2 << 62


def new_id(timestamp: float) -> bytes:
    milliseconds, fraction = divmod(int(timestamp * 4_096_000), 4096)
    return (milliseconds << 80 | fraction << 64 | _VERSION_AND_VARIANT | random.getrandbits(62)).to_bytes(16)


def sibling_id(request_id: bytes, digest: bytes) -> bytes:
    """An id in the same millisecond, which the digest alone decides."""
    bits = int.from_bytes(digest[:10]) & (0xFFF << 64 | 2**62 - 1)
    return request_id[:6] + (bits | _VERSION_AND_VARIANT).to_bytes(10)


def as_text(request_id: bytes) -> str:
    digits = request_id.hex()
    return f"{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}"


def timestamp_of(request_id: bytes) -> float:
    return int.from_bytes(request_id[:6]) / 1000


def time_of(request_id: bytes) -> datetime:
    return EPOCH + int.from_bytes(request_id[:6]) * _MILLISECOND


def first_id_at(moment: datetime) -> UUID:
    """Below every id made in that millisecond or later."""
    return UUID(int=max(0, (moment - EPOCH) // _MILLISECOND) << 80)
