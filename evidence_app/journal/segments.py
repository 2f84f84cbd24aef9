"""The journal's files, called segments: their format, and how the recorder finds, claims and reads them.

A worker holds a lock on the segment that it is writing. Any segment that can be locked is finished, because its worker
sealed it or died, and is the recorder's to load and delete.
"""

import fcntl
import mmap
import os
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

SUFFIX = ".journal1"
_LOAD_TIMEOUT_SECONDS = 3
FRAME_HEADER = struct.Struct("<IIB")


class Record(IntEnum):
    OUTCOME = 1
    ENTRY = 2
    ISSUED = 3
    SAMPLE = 4
    NORMALIZED_MATCH = 5
    JOB = 6


Frame = tuple[int, bytes]
"""A record's kind, which a later release may have added, and its payload."""


def read_frames(content: bytes | mmap.mmap) -> Iterator[Frame]:
    """Reads records up to any torn one. That can only be the last, as a segment is abandoned after a failed write."""
    position = 0
    while position + FRAME_HEADER.size <= len(content):
        length, checksum, kind = FRAME_HEADER.unpack_from(content, position)
        position += FRAME_HEADER.size + length
        payload = content[position - length : position]
        if not length or len(payload) < length or zlib.crc32(payload, kind) != checksum:
            return
        yield kind, payload


def list_segments(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"*{SUFFIX}"))


def installation_of(segment: Path) -> str:
    """The installation that a segment is named for. Empty for one of the first release, which named none."""
    return segment.stem.partition("@")[2]


def oldest_start(folder: Path) -> float | None:
    """When the oldest segment that is not yet loaded was begun."""
    waiting = list_segments(folder)
    return int(waiting[0].name.partition("-")[0]) / 1e9 if waiting else None


def claim(path: Path) -> BinaryIO | None:
    """Open and lock a finished segment. None if it is still being written, or another recorder has it."""
    with suppress(FileNotFoundError):
        segment = path.open("rb")
        try:
            fcntl.flock(segment, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            segment.close()
        else:
            return segment
    return None


def frames_of(segment: BinaryIO) -> Iterator[Frame]:
    if os.fstat(segment.fileno()).st_size:
        with mmap.mmap(segment.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield from read_frames(content)


def wait_until_loaded(folder: Path) -> None:
    """Give the recorder time to load what has been written so far."""
    pending, deadline = list_segments(folder), time.monotonic() + _LOAD_TIMEOUT_SECONDS
    while any(path.exists() for path in pending) and time.monotonic() < deadline:
        time.sleep(0.02)
