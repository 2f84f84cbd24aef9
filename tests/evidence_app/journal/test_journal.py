"""No record is lost or doubled between a worker and Postgres."""

import asyncio
import errno
import os
import random
import stat
import time
from unittest.mock import Mock

import msgspec
import pytest
from django.db import Error, connection, transaction
from hypothesis import given
from hypothesis import strategies as st

from cache_app.core.entry import Entry, pack
from cache_app.exact.writer import delete_expired
from cache_app.models import Installation, StoredEntry
from cache_app.providers.errors import ProxyError
from cache_app.purge.entries import EntryFilter, purge
from cache_app.rules.fingerprint import digest
from cache_app.tenancy.callers import Caller
from evidence_app.core.ids import new_id
from evidence_app.journal import segments
from evidence_app.journal.segments import Record, read_frames
from evidence_app.journal.writer import Journal, frame
from evidence_app.lifecycle import set_aside
from evidence_app.models import Gap, Row
from evidence_app.recorder import Recorder
from tests.support.ledger import new_key, outcome
from tests.support.people import API, api_as
from tests.support.product import CHAT
from tokentriage.proxy.request import authenticate


def row_frame(key, **fields):
    return frame(Record.OUTCOME, msgspec.msgpack.encode(outcome(key, **fields)))


def entry_frame(key, fingerprint=b"f", lifetime=60):
    now = time.time()
    fields = (key.project_id, key.pk, "chat", "m", "", ("a",), (), 0, now, now + lifetime, 1, None, b"", b"text")
    return frame(Record.ENTRY, pack(Entry(new_id(now), fingerprint, *fields)))


def own_journal(folder):
    return Journal(folder, Installation.keyspace().installation)


def write_and_load(folder, *frames):
    writer = own_journal(folder)
    for written in frames:
        writer.append(written)
    writer.close()
    Recorder(folder).load_all()


@given(st.lists(st.binary(min_size=1), min_size=1), st.integers(1, 9), st.booleans())
def test_a_torn_last_record_costs_only_itself(payloads, missing, zeroed):
    content = b"".join(frame(Record.OUTCOME, payload + b"!") for payload in payloads)
    torn = content[:-missing] + (b"\0" * 64 if zeroed else b"")
    assert [payload[:-1] for _, payload in read_frames(torn)] == payloads[:-1]


@pytest.mark.django_db
def test_a_segment_that_its_worker_left_empty_holds_nothing_up(tmp_path):
    (tmp_path / f"1-left{segments.SUFFIX}").touch()
    write_and_load(tmp_path, row_frame(new_key()))
    assert (Row.objects.count(), segments.list_segments(tmp_path)) == (1, [])


@pytest.mark.django_db
def test_a_segment_is_loaded_only_when_finished_and_a_replay_adds_nothing(tmp_path):
    written, writer = row_frame(new_key()), own_journal(tmp_path)
    writer.append(written)
    Recorder(tmp_path).load_all()
    assert Row.objects.count() == 0
    writer.close()
    write_and_load(tmp_path, written)
    write_and_load(tmp_path, written)
    assert (Row.objects.count(), segments.list_segments(tmp_path)) == (1, [])


@pytest.mark.django_db
def test_a_bad_record_holds_up_nothing_and_is_kept_aside_unless_it_holds_text(tmp_path):
    key = new_key()
    bad = row_frame(key, model="a\0b")
    write_and_load(tmp_path, row_frame(key), bad, frame(Record.ENTRY, b"a secret" * 9), row_frame(key))
    assert (Row.objects.count(), (tmp_path / "rejected").read_bytes()) == (2, bad)


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("bad", "lost_rows"),
    [
        pytest.param(lambda key: row_frame(key, snapshot_id=999), 1, id="unknown snapshot"),
        pytest.param(lambda key: row_frame(key, duration_ms=2**40), 1, id="number too large"),
        pytest.param(lambda key: row_frame(key, source_request=b"short"), 1, id="malformed id"),
        pytest.param(
            lambda key: row_frame(key, model=random.Random(1).randbytes(9000).hex()), 1, id="too long to index"
        ),
        pytest.param(lambda key: frame(Record.OUTCOME, b"not a row"), 1, id="unreadable row"),
        pytest.param(lambda key: frame(99, b"from a later release"), 0, id="unknown kind"),
    ],
)
def test_a_record_that_can_never_load_is_set_aside(tmp_path, bad, lost_rows):
    key = new_key()
    write_and_load(tmp_path, row_frame(key), rejected := bad(key), row_frame(key))
    assert (Row.objects.count(), (tmp_path / "rejected").read_bytes(), segments.list_segments(tmp_path)) == (
        2,
        rejected,
        [],
    )
    write_and_load(tmp_path, rejected)
    assert sum(Gap.objects.values_list("rows", flat=True)) == lost_rows


@pytest.mark.django_db
@pytest.mark.parametrize(
    "trouble",
    [
        "SET LOCAL transaction_read_only = on",
        "ALTER TABLE evidence_app_row RENAME model TO renamed",
        "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$; "
        "CREATE TRIGGER full_disk BEFORE INSERT ON evidence_app_row EXECUTE FUNCTION full_disk()",
    ],
    ids=["read-only", "being upgraded", "full"],
)
def test_rows_wait_for_a_server_that_cannot_take_them(tmp_path, trouble):
    written = row_frame(new_key())
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(trouble)
        with pytest.raises(Error):
            write_and_load(tmp_path, written)
        transaction.set_rollback(True)
    Recorder(tmp_path).load_all()
    assert (Row.objects.count(), list(tmp_path.iterdir())) == (1, [])


@pytest.mark.django_db
def test_what_is_set_aside_keeps_no_namespace_and_nothing_unreadable_past_a_purge(tmp_path):
    key, rejected = new_key(), tmp_path / "rejected"
    write_and_load(tmp_path, row_frame(key, snapshot_id=999, namespace="ann@example"), frame(99, b"a secret"))
    set_aside.apply_purges(tmp_path)
    assert (b"ann@example" in rejected.read_bytes(), b"a secret" in rejected.read_bytes()) == (False, True)
    purge(EntryFilter(tag="any"))
    set_aside.apply_purges(tmp_path)
    assert [kind for kind, _ in read_frames(rejected.read_bytes())] == [Record.OUTCOME]


@pytest.mark.django_db
def test_another_installations_segment_is_set_aside_without_any_text(tmp_path):
    key = new_key()
    writer, row = Journal(tmp_path, "another"), row_frame(key)
    writer.append(entry_frame(key) + row)
    writer.close()
    Recorder(tmp_path).load_all()
    assert [path.read_bytes() for path in (tmp_path / "before-restore").iterdir()] == [row]
    assert (segments.list_segments(tmp_path), Row.objects.count(), StoredEntry.objects.count()) == ([], 0, 0)


@pytest.mark.django_db
def test_records_wait_in_memory_while_the_disk_is_full(tmp_path, monkeypatch):
    key, writer, write = new_key(), own_journal(tmp_path), os.write

    def half_then_full(descriptor, content):
        write(descriptor, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    writer.append(row_frame(key))
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", half_then_full)
        writer.append(row_frame(key))
        writer.append(row_frame(key))
    assert writer.failure == "No space left on device"
    writer.close()
    Recorder(tmp_path).load_all()
    assert (Row.objects.count(), writer.failure) == (3, "")
    assert not Gap.objects.exists()


def test_a_worker_refuses_requests_while_64_mb_of_rows_wait_for_the_disk(tmp_path, monkeypatch):
    worker = Mock(journal=Journal(tmp_path, "any"))
    worker.config.directory = Mock(callers={digest(b"tt_a"): Caller(1, 1, False)}, targets={})
    scope = {"path": CHAT, "raw_path": CHAT.encode(), "method": "POST"}

    def admit():
        return asyncio.run(authenticate(worker, Mock(scope=scope, headers={b"x-tt-key": b"tt_a"})))

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
        worker.journal.append(bytes(64 * 2**20))
        assert admit().route.upstream == "openai"
        worker.journal.append(b"one more")
        with pytest.raises(ProxyError, match="No space left") as refusal:
            admit()
    assert (refusal.value.status, refusal.value.code) == (503, "journal_full")
    worker.journal.close()
    assert admit().route.upstream == "openai"


@pytest.mark.django_db
def test_records_that_end_with_their_worker_on_a_full_disk_leave_a_gap(tmp_path, monkeypatch):
    key, writer = new_key(), own_journal(tmp_path)
    monkeypatch.setattr(os, "write", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    for _ in range(3):
        writer.append(row_frame(key))
    Recorder(tmp_path).load_all()
    assert not Gap.objects.exists()
    writer.close()
    monkeypatch.undo()
    Recorder(tmp_path).load_all()
    assert [gap["rows"] for gap in api_as().get(f"{API}/cache/stats").json()["gaps"]] == [3]
    assert not list(tmp_path.iterdir())


@pytest.mark.django_db
def test_a_replayed_write_does_not_undo_a_purge(tmp_path):
    written = entry_frame(new_key())
    write_and_load(tmp_path, written)
    assert purge(EntryFilter(tag="a")) == 1
    write_and_load(tmp_path, written)
    assert not StoredEntry.objects.exists()


@pytest.mark.django_db
def test_expired_entries_are_deleted(tmp_path):
    key = new_key()
    write_and_load(tmp_path, entry_frame(key, b"old", lifetime=-1), entry_frame(key, b"live"))
    delete_expired()
    assert list(StoredEntry.objects.values_list("fingerprint", flat=True)) == [b"live"]


@pytest.mark.django_db
def test_the_rollups_statement_stays_prepared_and_outlasts_a_load_that_fails(tmp_path):
    key = new_key()
    write_and_load(tmp_path, row_frame(key), row_frame(key, model="a\0b"))
    for _ in range(3):
        write_and_load(tmp_path, row_frame(key))
    with connection.cursor() as cursor:
        cursor.execute("SELECT max(generic_plans) FROM pg_prepared_statements WHERE statement LIKE 'WITH changed%'")
        assert cursor.fetchone()[0] >= 3
    assert Row.objects.count() == 4


def test_a_busy_worker_flushes_as_often_as_a_quiet_one_and_hands_over_every_fourth_time(tmp_path, monkeypatch):
    writer, finished_at_each_turn, flushed = Journal(tmp_path, "any"), [], []

    async def work(_):
        finished = [segment for path in segments.list_segments(tmp_path) if (segment := segments.claim(path))]
        finished_at_each_turn.append(len([segment.close() for segment in finished]))
        if len(finished_at_each_turn) == 9:
            raise asyncio.CancelledError
        writer.append(frame(Record.SAMPLE, b"x" * 100_000))

    monkeypatch.setattr(asyncio, "sleep", work)
    monkeypatch.setattr(os, "fsync", lambda descriptor: flushed.append(stat.S_ISDIR(os.fstat(descriptor).st_mode)))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(writer.keep_sealing())
    assert (finished_at_each_turn, flushed.count(False)) == ([0, 0, 0, 0, 1, 1, 1, 1, 2], 8)
