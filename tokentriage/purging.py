"""A purge as the API and the pages make it."""

import time
from collections.abc import Iterable
from uuid import UUID

from django.conf import settings

from cache_app.exact.record import EntryFilter, purge
from evidence_app import journal
from evidence_app.erasure import erase_copies
from evidence_app.models import Row
from tokentriage.proxy.live import POLL_SECONDS


def catch_up() -> None:
    """Let the entries of the last moments reach Postgres, so that a purge finds and counts them."""
    journal.wait_until_loaded(settings.DATA_FOLDER.journal, timeout_seconds=1.5)


def purge_all(filters: Iterable[EntryFilter]) -> int:
    catch_up()
    purged = sum(purge(selected, erase_copies) for selected in filters)
    # Redis tells the workers at once, but could be restored a moment later. After this, Postgres has told them too.
    time.sleep(POLL_SECONDS * 1.5)
    return purged


def await_row(request_id: UUID) -> None:
    if not Row.objects.filter(pk=request_id).exists():
        catch_up()
