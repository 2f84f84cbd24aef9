"""A multipart request. It waits in a file, so that it takes no memory, and can be checked, keyed and sent again."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from cache_app.providers.errors import ProxyError
from cache_app.providers.request_body import Json, check_model
from tokentriage.proxy.http.exchange import BodyRoom, Client

MAX_PARTS = 1000
MAX_TEXT_BYTES = 8 * 2**20
"""Of the parts that are not files, together."""
_PIECE_BYTES = 2**18


def is_upload(client: Client) -> bool:
    return client.headers.get(b"content-type", b"").lower().startswith(b"multipart/form-data")


def _malformed(cause: str) -> ProxyError:
    return ProxyError(400, "invalid_upload", f"The upload is not valid multipart/form-data: {cause}")


class _Part:
    def __init__(self, headers: dict[bytes, bytes]) -> None:
        options = parse_options_header(headers.get(b"content-disposition", b""))[1]
        self.name = options.get(b"name", b"").decode(errors="replace")
        self.filename = options.get(b"filename")
        self.content_type = headers.get(b"content-type", b"")
        self.size, self.digest, self.text = 0, hashlib.sha256(), bytearray()

    def value(self) -> Any:
        if self.filename is None:
            return self.text.decode(errors="replace")
        # The provider tells a recording's format by these. They are bytes, which no rule can mask.
        suffix = self.filename.rpartition(b".")[2].lower()
        return {"bytes": self.size, "content": self.digest.digest() + suffix + b" " + self.content_type}


class Upload:
    def __init__(self, spool: BinaryIO, content_type: bytes) -> None:
        self._spool, self.content_type, self.size = spool, content_type, spool.tell()

    @classmethod
    async def read(cls, client: Client, limit: int, room: BodyRoom, folder: Path) -> "Upload":
        if client.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise ProxyError(415, "compressed_body", "An upload cannot be compressed. Remove Content-Encoding.")
        try:
            client.spool = spool = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115 (the client closes it)
            await client.read_into(spool.write, limit, room)
        except OSError as error:
            message = f"TokenTriage has no room for the upload in its data folder: {error.strerror}."
            raise ProxyError(503, "too_much_in_flight", message, retry=True) from error
        return cls(spool, client.headers[b"content-type"])

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, self.size, _PIECE_BYTES):
            yield await asyncio.to_thread(self._piece_at, start)

    def _piece_at(self, start: int) -> bytes:
        return os.pread(self._spool.fileno(), _PIECE_BYTES, start)

    def fields(self) -> Json:
        """The form, with a digest in place of each file, and a list for a name that is repeated. It blocks."""
        parts: list[_Part] = []
        text_bytes = 0
        for part, piece in self._pieces():
            if not parts or parts[-1] is not part:
                parts.append(part)
            if part.filename is None:
                part.text += piece
                text_bytes += len(piece)
            else:
                part.digest.update(piece)
                part.size += len(piece)
            if len(parts) > MAX_PARTS or text_bytes > MAX_TEXT_BYTES:
                limits = f"{MAX_PARTS:,} parts, or {MAX_TEXT_BYTES // 2**20} MB outside its files"
                raise ProxyError(413, "request_too_large", f"The upload has more than {limits}.")
        values: dict[str, list[Any]] = {}
        for part in parts:
            values.setdefault(part.name, []).append(part.value())
        fields = {name: given[0] if len(given) == 1 else given for name, given in values.items()}
        check_model(fields)
        return fields

    def lines_of(self, name: str, longest: int) -> Iterator[bytes]:
        """The lines of the file with this name. It blocks."""
        pending = bytearray()
        for part, piece in self._pieces():
            if part.name == name:
                ended, newline, begun = piece.rpartition(b"\n")
                if newline:
                    yield from bytes(pending + ended).split(b"\n")
                    pending.clear()
                pending += begun
                if len(pending) > longest:
                    raise ProxyError(413, "request_too_large", f"A line of the file is over {longest / 2**20:g} MB.")
        yield bytes(pending)

    def _pieces(self) -> Iterator[tuple[_Part, bytes]]:
        """The content of each part, in pieces. Every part has at least one."""
        if not (boundary := parse_options_header(self.content_type)[1].get(b"boundary")):
            raise _malformed("its Content-Type has no boundary.")
        found: list[tuple[_Part, bytes]] = []
        headers: dict[bytes, bytes] = {}
        name, value, parts, is_whole = bytearray(), bytearray(), list[_Part](), list[bool]()

        def end_header() -> None:
            headers[bytes(name).lower()] = bytes(value)
            name.clear()
            value.clear()

        def begin_content() -> None:
            parts[:] = [_Part(headers)]
            found.append((parts[0], b""))
            headers.clear()

        try:
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": lambda data, start, end: name.extend(data[start:end]),
                    "on_header_value": lambda data, start, end: value.extend(data[start:end]),
                    "on_header_end": end_header,
                    "on_headers_finished": begin_content,
                    "on_part_data": lambda data, start, end: found.append((parts[0], bytes(data[start:end]))),
                    "on_end": lambda: is_whole.append(True),
                },
            )
            for start in range(0, self.size, _PIECE_BYTES):
                parser.write(self._piece_at(start))
                yield from found
                found.clear()
        except FormParserError as error:
            raise _malformed(str(error)) from error
        if not is_whole:
            raise _malformed("it ends before its last boundary.")
