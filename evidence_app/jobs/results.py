"""Turns the results of a job that has ended into rows. The same results always give the same rows, ids included."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from cache_app.providers.dialect import Dialect, Reader
from cache_app.providers.lenient_json import repaired
from cache_app.providers.openai.responses import ResponsesReader
from cache_app.providers.request_body import Json, is_name
from cache_app.upstream.target import Target
from evidence_app.core.ids import sibling_id, timestamp_of
from evidence_app.core.outcome import Outcome, UsageSource
from evidence_app.jobs.pending import PendingJob
from pricing_app.core.usage import BATCH, NO_TOKENS, Usage
from pricing_app.snapshots import snapshot_store

Metered = tuple[Outcome, tuple[str, ...]]
"""A row, and the ids that its reply issued."""


class _Result(Struct):
    """OpenAI's has a status and a body. Anthropic's has a type and a message."""

    status_code: int = 200
    type: str = "succeeded"
    body: Raw = Raw()
    message: Raw = Raw()


class _Line(Struct):
    custom_id: Any = None
    response: _Result | None = None
    result: _Result | None = None


class _Named(Struct):
    model: Any = None


_decode_line, _decode_name = msgspec.json.Decoder(_Line).decode, msgspec.json.Decoder(_Named).decode


def of_response(job: PendingJob, target: Target, response: Json, body: bytes, served_model: str) -> Metered:
    """The row of a background response, now with its usage. The response echoes what its request asked for."""
    reader = ResponsesReader(response, target.tariff(job.row.model, job.path, served_model))
    reader.read_body(body)
    reply, row = reader.reply(), replace(job.row, revision=job.row.revision + 1, tallies=())
    if reply.usage and reply.usage.tokens != NO_TOKENS:
        row.usage_source, row.usage = UsageSource.PROVIDER, _timed(reply.usage, row)
    elif reader.has_output or response.get("status") != "failed":
        seen = reader.estimate()
        tokens = replace(seen.tokens, input=max(seen.tokens.input, job.input_tokens))
        row.usage_source, row.usage = UsageSource.ESTIMATED, _timed(replace(seen, tokens=tokens), row)
    else:
        row.usage_source = UsageSource.NONE
    if response.get("status") == "failed":
        row.error = "upstream_error"
    return row, reply.issued


def of_batch(job: PendingJob, target: Target, dialect: Dialect, lines: Iterable[bytes]) -> Iterator[Metered]:
    """A row for each request that was billed, since each has a model and a long-context band of its own."""
    for text in filter(bytes.strip, lines):
        try:
            line = _read(text)
        except (ValueError, RecursionError):
            yield _row_for(job, dialect, text), ()
            continue
        result = line.response or line.result
        if result and result.status_code < 300 and result.type == "succeeded":
            row = _row_for(job, dialect, text if line.custom_id is None else str(line.custom_id).encode())
            yield _with_usage(row, _reader_of(job, target, dialect, bytes(result.body or result.message)))


def closing_row(job: PendingJob) -> Outcome:
    """The row of the request that began a batch, once the batch's own rows hold its cost."""
    return replace(job.row, usage_source=UsageSource.NONE, revision=job.row.revision + 1, tallies=())


def _read(text: bytes) -> _Line:
    try:
        return _decode_line(text)
    except ValueError:
        return _decode_line(repaired(text)[0])


def _row_for(job: PendingJob, dialect: Dialect, name: bytes) -> Outcome:
    row_id = sibling_id(job.row.id, hashlib.sha256(job.row.id + name).digest())
    return replace(
        job.row,
        id=row_id,
        endpoint=dialect.name,
        reason="batch_item",
        provider_request_id=job.name[:128],
        duration_ms=0,
        first_byte_ms=None,
        tallies=(),
    )


def _reader_of(job: PendingJob, target: Target, dialect: Dialect, body: bytes) -> Reader:
    model = None
    with suppress(ValueError):
        model = _decode_name(body).model
    assert dialect.reader
    reader = dialect.reader({}, target.tariff(job.model or (model if is_name(model) else ""), job.path))
    reader.read_body(body)
    return reader


def _with_usage(row: Outcome, reader: Reader) -> Metered:
    reply = reader.reply()
    row.model = reader.tariff.requested_model
    if usage := reply.usage:
        tariff = usage.tariff if usage.tokens == NO_TOKENS else replace(usage.tariff, tier=BATCH)
        row.usage_source, row.usage = UsageSource.PROVIDER, _timed(replace(usage, tariff=tariff), row)
    return row, reply.issued


def _timed(usage: Usage, row: Outcome) -> Usage:
    return snapshot_store.load(row.snapshot_id).timed(usage, timestamp_of(row.id))
