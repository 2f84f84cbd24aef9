"""Writes entries to Postgres, and removes them: by purge, or when they have expired."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Q, QuerySet
from django.utils import timezone
from redis import RedisError

from cache_app.bulk import Lock, hold, stage
from cache_app.exact.entry import Entry, unpack
from cache_app.exact.tombstones import Tombstones
from cache_app.keyspace import Keyspace, blocking_redis
from cache_app.models import Purge, StoredEntry
from cache_app.policy import MAX_TTL_SECONDS

_TABLE = StoredEntry._meta.db_table
_COLUMNS = [field.attname for field in StoredEntry._meta.concrete_fields]
_CHUNK = 5000


class PurgeIncompleteError(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class EntryFilter:
    """Entries that match every field that is set."""

    project_id: int | None = None
    key_id: int | None = None
    tag: str | None = None
    model: str | None = None
    namespace: str | None = None
    fingerprint: bytes | None = None

    def entries(self) -> QuerySet[StoredEntry]:
        given = {field: value for field, value in asdict(self).items() if value is not None}
        condition = Q()
        if "tag" in given:
            condition &= Q(tags__contains=[given.pop("tag")])
        if "model" in given:
            condition &= Q(model=self.model) | Q(served_model=given.pop("model"))
        return StoredEntry.objects.filter(condition, **given)


def save_entries(packed_entries: Sequence[bytes], tombstones: Tombstones) -> None:
    """Safe to repeat. Call it in a transaction."""
    hold(Lock.PURGE, shared=True)
    tombstones.refresh()
    newest: dict[bytes, tuple[Entry, bytes]] = {}
    purged = []
    for packed in packed_entries:
        entry = unpack(packed)
        if tombstones.covers(entry):
            purged.append(entry.fingerprint)
        elif entry.fingerprint not in newest or entry.created_at > newest[entry.fingerprint][0].created_at:
            newest[entry.fingerprint] = entry, packed
    staged = stage(_TABLE, _COLUMNS, [_columns(*pair) for pair in newest.values()])
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {_TABLE} ({', '.join(_COLUMNS)}) SELECT * FROM {staged} ORDER BY fingerprint "
            f"ON CONFLICT (fingerprint) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in _COLUMNS)} "
            f"WHERE excluded.created_at > {_TABLE}.created_at"
        )
    if purged:
        with suppress(RedisError):  # No worker would serve them; this only removes their text sooner.
            _forget(Keyspace.load(), purged)


def _columns(entry: Entry, packed: bytes) -> tuple[Any, ...]:
    return (
        UUID(bytes=entry.id),
        entry.fingerprint,
        entry.project_id,
        entry.key_id,
        entry.endpoint,
        entry.model,
        entry.served_model,
        entry.namespace,
        list(entry.tags),
        datetime.fromtimestamp(entry.created_at, UTC),
        datetime.fromtimestamp(entry.expires_at, UTC),
        len(entry.body),
        packed,
    )


def purge(selected: EntryFilter) -> int:
    """Remove the entries for good, those of calls still in flight too, and count the recorded ones."""
    keys = Keyspace.load()
    try:
        with transaction.atomic():
            hold(Lock.PURGE)
            Purge.objects.create(**asdict(selected))
            fingerprints = list(selected.entries().order_by().values_list("fingerprint", flat=True))
            selected.entries().delete()
            # Before the commit, so that if Redis is away a second try still knows which texts to remove.
            _forget(keys, fingerprints)
        blocking_redis().set(keys.purge_mark, secrets.token_bytes(8))
        # A worker may have copied one back from Postgres before the commit.
        _forget(keys, fingerprints)
    except RedisError as error:
        raise PurgeIncompleteError("Redis did not confirm the purge. Send it again when Redis is back.") from error
    return len(fingerprints)


def _forget(keys: Keyspace, fingerprints: Sequence[bytes | memoryview]) -> None:
    for start in range(0, len(fingerprints), _CHUNK):
        blocking_redis().unlink(*(keys.entry + fingerprint for fingerprint in fingerprints[start : start + _CHUNK]))


def delete_expired() -> None:
    now = timezone.now()
    expired = StoredEntry.objects.filter(expires_at__lte=now).order_by()
    while expired.filter(id__in=expired.values("id")[:_CHUNK]).delete()[0]:
        pass
    Purge.objects.filter(created_at__lt=now - timedelta(seconds=MAX_TTL_SECONDS, days=7)).delete()
