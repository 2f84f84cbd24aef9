"""Asks providers after the jobs that are due, and meters those that have ended.

It can be cut off or repeated at any point: a job's rows have the same ids each time, and it is closed after the last.
"""

import logging
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import islice
from typing import Any
from uuid import UUID

import httpx
import redis
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from cache_app.models import Installation, Upstream
from cache_app.providers.anthropic.messages import Messages
from cache_app.providers.dialect import MISSHAPEN, Dialect, JobKind
from cache_app.providers.errors import ProxyError
from cache_app.providers.lenient_json import repaired
from cache_app.providers.openai.batches import batched_dialect
from cache_app.providers.request_body import Json, is_name, parse_json
from cache_app.providers.stored_objects import ids_of
from cache_app.storage.keyspace import blocking_redis
from cache_app.tenancy.provider_ids import Holding, Issued, save_issued
from cache_app.upstream.sync_client import DirectCallError, opened
from cache_app.upstream.target import Target
from evidence_app.core.ids import as_text, time_of, timestamp_of
from evidence_app.core.outcome import UsageSource
from evidence_app.jobs import results
from evidence_app.jobs.pending import PendingJob, unpack
from evidence_app.ledger.writer import save_outcomes
from evidence_app.lifecycle.erasure import without_erased_namespaces
from evidence_app.models import Job, Row

logger = logging.getLogger(__name__)

GIVE_UP_AFTER = timedelta(days=30)
"""Providers keep a batch's results no longer."""
_GONE_AFTER = timedelta(minutes=10)
"""A job that its provider does not know at this age has been deleted there."""
_LONGEST_PAUSE = timedelta(minutes=2)
_RUN_SECONDS = 30
_ROWS_AT_ONCE = 2000
_ENDED = ("completed", "incomplete", "failed", "cancelled", "expired", "ended")


def are_pending() -> bool:
    return Job.objects.filter(packed__isnull=False).exists()


def poll_due() -> None:
    _bring_forward()
    stop_at, silent = time.monotonic() + _RUN_SECONDS, set[int | None]()
    if not (
        due := list(Job.objects.filter(packed__isnull=False, poll_at__lte=timezone.now()).order_by("poll_at")[:500])
    ):
        return
    targets = {upstream.pk: upstream.target() for upstream in Upstream.objects.all()}
    with httpx.Client(timeout=30) as client:
        for stored in due:
            if time.monotonic() > stop_at:
                return
            job = unpack(stored.packed or b"")
            age = timezone.now() - time_of(job.row.id)
            Job.objects.filter(pk=stored.pk).update(poll_at=timezone.now() + min(age / 10, _LONGEST_PAUSE))
            if not (target := targets.get(job.upstream_id or 0)) or age > GIVE_UP_AFTER:
                _give_up(job, "it has not ended" if target else "its upstream has been deleted")
            elif target.id not in silent:
                try:
                    _poll(client, job, target)
                except (DirectCallError, ProxyError, *MISSHAPEN) as error:
                    status = getattr(error, "status", None)
                    silent |= {target.id} if status == 0 else set()
                    if status == 404 and age > _GONE_AFTER:
                        _give_up(job, "its provider no longer has it")
                    else:
                        logger.warning("The job of request %s is not metered yet: %s", as_text(job.row.id), error)


def _bring_forward() -> None:
    """Makes due the jobs that a caller has just asked after, and may be about to delete."""
    with suppress(redis.RedisError):
        asked: Any = blocking_redis().spop(Installation.keyspace().jobs_due, 1000)
        if asked:
            Job.objects.filter(pk__in=[UUID(bytes=one) for one in asked]).update(poll_at=timezone.now())


def _poll(client: httpx.Client, job: PendingJob, target: Target) -> None:
    if Row.objects.filter(id=UUID(bytes=job.row.id), usage_source=UsageSource.PROVIDER).exists():
        return _close(job, [])  # Its caller read its stream to the end.
    with opened(client, target, f"{job.path}/{job.name}", job.query, headers=job.headers) as response:
        body, served_model = response.read(), response.headers.get("x-ms-served-model")
    state = parse_json(repaired(body)[0])
    if (state.get("status") or state.get("processing_status")) not in _ENDED:
        return None
    if job.kind is JobKind.RESPONSE:
        return _close(
            job, [results.of_response(job, target, state, body, served_model if is_name(served_model) else "")]
        )
    _save(job, [], [name for name in ids_of(state) if is_name(name)])
    metered = _batch_rows(client, job, target, state)
    while some := list(islice(metered, _ROWS_AT_ONCE)):
        _save(job, some)
    return _close(job, [(results.closing_row(job), ())])


def _batch_rows(client: httpx.Client, job: PendingJob, target: Target, batch: Json) -> Iterator[results.Metered]:
    dialect: Dialect
    if job.kind is JobKind.ANTHROPIC_BATCH:
        dialect, path = Messages(), f"{job.path}/{job.name}/results"
    elif is_name(file_id := batch.get("output_file_id")):
        dialect, path = (
            batched_dialect(batch.get("endpoint")),
            f"{job.path.removesuffix('batches')}files/{file_id}/content",
        )
    else:
        return
    with tempfile.TemporaryFile(dir=settings.DATA_FOLDER.run) as lines:
        with opened(client, target, path, job.query, headers=job.headers) as response:
            lines.writelines(response.iter_bytes())
        lines.seek(0)
        yield from results.of_batch(job, target, dialect, lines)


@transaction.atomic
def _save(job: PendingJob, metered: list[results.Metered], lasting_ids: Iterable[str] = ()) -> None:
    project_id, at = job.row.project_id, timestamp_of(job.row.id)
    names = tuple(name for _, issued in metered for name in issued)
    save_issued(
        [
            Issued(project_id, at, names, Holding(project_id, job.upstream_id)),
            Issued(
                project_id, at, tuple(lasting_ids), Holding(project_id, job.upstream_id, job.row.id), is_lasting=True
            ),
        ]
    )
    save_outcomes(without_erased_namespaces([row for row, _ in metered]))


def _close(job: PendingJob, metered: list[results.Metered]) -> None:
    with transaction.atomic():
        _save(job, metered)
        Job.objects.filter(pk=UUID(bytes=job.row.id)).update(packed=None)
    with suppress(redis.RedisError):  # A hold lapses by itself too.
        for key, member in job.holds:
            blocking_redis().zrem(key, member)


def _give_up(job: PendingJob, cause: str) -> None:
    logger.error("The job of request %s cannot be metered, as %s. Its usage stays missing.", as_text(job.row.id), cause)
    _close(job, [])
