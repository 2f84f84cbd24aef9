"""Decompresses a request's body a piece at a time, so that its reader can stop at a limit."""

import asyncio
import gzip
import io
import sys
import zlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from cache_app.providers.errors import ProxyError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECOMPRESSORS: dict[bytes, Callable[[io.BytesIO], Any]] = {b"gzip": gzip.open, b"x-gzip": gzip.open, b"zstd": zstd.open}
_PIECE_BYTES = 2**20
_QUICK_BYTES = 2**14
"""A body this small takes less time to read a piece of than a thread does to start."""


async def decompressed(body: bytes, encoding: bytes) -> AsyncIterator[bytes]:
    file, is_quick = DECOMPRESSORS[encoding](io.BytesIO(body)), len(body) <= _QUICK_BYTES
    try:
        while True:
            piece = file.read(_PIECE_BYTES) if is_quick else await asyncio.to_thread(file.read, _PIECE_BYTES)
            yield piece
            if len(piece) < _PIECE_BYTES:
                return
            is_quick = False
    except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
        raise ProxyError(
            400, "compressed_body", f"The request body is not valid {encoding.decode()}: {error}"
        ) from error
