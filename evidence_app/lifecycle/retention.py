"""Deletes what is past its time. Rollups and statements stay, so no total moves."""

from datetime import datetime, timedelta

from django.db import connection, transaction
from django.utils import timezone

from cache_app.models import Installation, IssuedId
from cache_app.semantic import stored_sightings
from cache_app.storage.bulk import delete_in_chunks
from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.calibration import pairs
from evidence_app.core.ids import first_id_at
from evidence_app.core.periods import Grain
from evidence_app.ledger import folding
from evidence_app.ledger.writer import partition_name
from evidence_app.models import Erasure, Flag, Job, Row, WithheldHit
from evidence_app.opportunities import sample_store


def apply(*, row_days: float, text_days: float) -> None:
    pairs.trim(text_days)
    sample_store.trim(text_days)
    stored_sightings.forget_old(text_days)
    horizon = Grain.DAY.floor(timezone.now() - timedelta(days=row_days))
    delete_in_chunks(IssuedId.objects.filter(issued_at__lt=horizon, is_lasting=False))
    Job.objects.filter(id__lt=first_id_at(timezone.now() - timedelta(days=1)), packed=None).delete()
    Erasure.objects.filter(made_at__lt=horizon).delete()
    oldest = Row.objects.filter(id__lt=first_id_at(horizon)).order_by("id").values_list("created_at", flat=True).first()
    if not oldest:
        return
    Installation.objects.filter(rows_kept_from__lt=horizon).update(rows_kept_from=horizon)
    month = Grain.MONTH.floor(oldest)
    while Grain.MONTH.after(month) <= horizon:
        _drop(month)
        month = Grain.MONTH.after(month)
    delete_in_chunks(Row.objects.filter(id__lt=first_id_at(horizon)))
    Flag.objects.filter(request_id__lt=first_id_at(horizon)).delete()
    delete_in_chunks(WithheldHit.objects.filter(request_id__lt=first_id_at(horizon)))
    folding.forget_before(horizon)


@transaction.atomic
def _drop(month: datetime) -> None:
    advisory_lock(Lock.LEDGER)
    with connection.cursor() as cursor:
        # While it waits for a long reader, every other reader would wait behind it. The next run tries again.
        cursor.execute(f"SET LOCAL lock_timeout = '1s'; DROP TABLE IF EXISTS {partition_name(month)}")
