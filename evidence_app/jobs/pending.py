"""A job that has yet to be metered, as a worker hands it to the ledger. Fields are stored by position."""

from collections.abc import Sequence
from uuid import UUID

import msgspec
from msgspec import Struct

from cache_app.providers.dialect import JobKind
from cache_app.storage.bulk import insert
from evidence_app.core.ids import time_of
from evidence_app.core.outcome import Outcome
from evidence_app.models import Job


class PendingJob(Struct, frozen=True, array_like=True):
    kind: JobKind
    name: str
    """The provider's id for it."""
    upstream_id: int | None
    path: str
    """That of the request which began it. The job is at this path, followed by its name."""
    query: str
    headers: dict[str, str]
    row: Outcome
    """That request's row, whose usage is missing until the job is metered."""
    input_tokens: int = 0
    """An estimate, for a response that is cancelled and reports nothing."""
    model: str = ""
    """The model or deployment that all of a batch's requests ask for, if there is just one."""
    holds: tuple[tuple[bytes, bytes], ...] = ()
    """What it holds of budgets, as the key and the member of a sorted set in Redis."""


unpack = msgspec.msgpack.Decoder(PendingJob).decode


def save_jobs(packed: Sequence[bytes]) -> None:
    """Safe to repeat. A later record of a job replaces an earlier one, unless it has been metered since."""
    latest = {unpack(one).row.id: one for one in packed}
    table = Job._meta.db_table
    insert(
        table,
        ("id", "packed", "poll_at"),
        [(UUID(bytes=job_id), one, time_of(job_id)) for job_id, one in latest.items()],
        f"(id) DO UPDATE SET packed = excluded.packed WHERE {table}.packed IS NOT NULL",
    )
