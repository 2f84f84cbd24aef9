"""Loads finished journal segments into Postgres. Loading one twice changes nothing."""

import hashlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import msgspec
import psycopg
from django.db import DataError, Error, connection, transaction
from django.utils import timezone

from cache_app.exact.writer import save_entries
from cache_app.models import Installation
from cache_app.purge.tombstones import Tombstones
from cache_app.storage.watchdog import ending_silent_sessions
from cache_app.tenancy.provider_ids import Issued, save_issued
from evidence_app.calibration import pairs
from evidence_app.calibration.normalized_match import NormalizedMatch
from evidence_app.core.ids import time_of
from evidence_app.core.outcome import Outcome
from evidence_app.jobs.pending import save_jobs
from evidence_app.journal import segments
from evidence_app.journal.segments import Frame, Record
from evidence_app.ledger import gaps
from evidence_app.ledger.writer import save_outcomes
from evidence_app.lifecycle import set_aside
from evidence_app.lifecycle.erasure import without_erased_namespaces
from evidence_app.models import Gap, Restore
from evidence_app.opportunities import sample_store

logger = logging.getLogger(__name__)

_BATCH_BYTES = 16 * 2**20
_BATCH_SEGMENTS = 200
_IDLE_SECONDS = 0.1
_PURGE_CHECK_SECONDS = 2
_BAD_RECORD_STATES = ("21", "22", "23", "54")
"""Postgres's classes of error for a repeated key, a bad value, a broken constraint and a value that is too large."""

_decode_outcome = msgspec.msgpack.Decoder(Outcome).decode
_decode_issued = msgspec.msgpack.Decoder(Issued).decode
_decode_sampled = msgspec.msgpack.Decoder(sample_store.Sampled).decode
_decode_match = msgspec.msgpack.Decoder(NormalizedMatch).decode


class Recorder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tombstones = Tombstones()

    @ending_silent_sessions()
    def run(self, should_stop: Callable[[], bool]) -> None:
        """Loads segments until told to stop, and then loads what is left."""
        failing, purge_check_at = False, 0.0
        while True:
            stopping = should_stop()
            try:
                self.load_all()
                if time.monotonic() > purge_check_at:
                    set_aside.apply_purges(self._folder)
                    purge_check_at = time.monotonic() + _PURGE_CHECK_SECONDS
                if failing:
                    logger.info("Rows are being recorded again")
                failing = False
            except (Error, psycopg.Error, OSError) as error:
                if not failing:
                    logger.warning("Rows wait in the journal: %s", str(error).strip())
                failing = True
                connection.close()
            if stopping:
                return
            time.sleep(_IDLE_SECONDS * (5 if failing else 1))

    def load_all(self) -> None:
        gaps.collect_files(self._folder)
        paths = iter(segments.list_segments(self._folder))
        while True:
            with ExitStack() as locks:
                frames: list[Frame] = []
                claimed, size = [], 0
                for path in paths:
                    if segment := segments.claim(path):
                        claimed.append(path)
                        locks.enter_context(segment)
                        if segments.installation_of(path) in self._own_names:
                            frames.extend(segments.frames_of(segment))
                        else:
                            self._set_aside(path, segment)
                        size += segment.seek(0, os.SEEK_END)
                    if size > _BATCH_BYTES or len(claimed) == _BATCH_SEGMENTS:
                        break
                if not claimed:
                    return
                self._load(frames)
                for path in claimed:
                    path.unlink(missing_ok=True)

    @cached_property
    def _own_names(self) -> set[str]:
        """The installation names that our own segments carry. Cached, since no recorder outlives a restore."""
        name = Installation.keyspace().installation
        return {name} if Restore.objects.exists() else {name, ""}

    def _set_aside(self, path: Path, segment: BinaryIO) -> None:
        """Keeps a segment from before a restore unloaded, as its ids may now be another project's, or nobody's."""
        kept = self._folder / set_aside.BEFORE_RESTORE / path.name
        kept.unlink(missing_ok=True)
        set_aside.keep(kept, segments.frames_of(segment))
        if kept.exists():
            logger.warning("Rows from before a restore are not loaded, and are kept in %s", kept)

    def _load(self, frames: list[Frame]) -> None:
        """Saves the records. If one is bad, finds it by halving, so that it does not hold up the rest."""
        try:
            self._save(frames)
        except Exception as error:
            if not _is_a_records_fault(error):
                raise
            if len(frames) == 1:
                self._reject(frames[0], error)
            else:
                self._load(frames[: len(frames) // 2])
                self._load(frames[len(frames) // 2 :])

    def _reject(self, record: Frame, error: Exception) -> None:
        kind, payload = record
        if kind == Record.OUTCOME:
            end = timezone.now()
            start = end - timedelta(hours=1)
            with suppress(ValueError, OverflowError):
                start = end = time_of(_decode_outcome(payload).id)
            gap = {"start": start, "end": end, "rows": 1, "cause": "its record could not be loaded"}
            Gap.objects.get_or_create(source=hashlib.sha256(payload).hexdigest()[:32], defaults=gap)
        set_aside.apply_purges(self._folder)  # Before writing, since it goes by the file's modification time.
        set_aside.keep(self._folder / set_aside.REJECTED, [record])
        # The error's message could quote the record.
        logger.error("A record of kind %d cannot be loaded (%s), and is set aside", kind, type(error).__name__)

    @transaction.atomic
    def _save(self, frames: list[Frame]) -> None:
        payloads = defaultdict(list)
        for kind, payload in frames:
            payloads[kind].append(payload)
        if unknown := payloads.keys() - set(Record):
            raise ValueError(f"Records of kind {min(unknown)} are from a later release.")
        if entries := payloads[Record.ENTRY]:
            save_entries(entries, self._tombstones)
        if issued := payloads[Record.ISSUED]:
            save_issued([_decode_issued(payload) for payload in issued])
        if jobs := payloads[Record.JOB]:
            save_jobs(jobs)
        if sampled := payloads[Record.SAMPLE]:
            sample_store.save([_decode_sampled(payload) for payload in sampled], self._tombstones)
        if matches := payloads[Record.NORMALIZED_MATCH]:
            pairs.log_normalized([_decode_match(payload) for payload in matches], self._tombstones)
        if outcomes := payloads[Record.OUTCOME]:
            save_outcomes(without_erased_namespaces([_decode_outcome(payload) for payload in outcomes]))


def _is_a_records_fault(error: Exception) -> bool:
    """Whether a record caused it. The alternative is a server that is away, full, read-only or being upgraded."""
    if isinstance(error, Error | psycopg.Error):
        state = getattr(error.__cause__ or error, "sqlstate", None) or ""
        return isinstance(error, DataError | psycopg.DataError) or state.startswith(_BAD_RECORD_STATES)
    return not isinstance(error, OSError | MemoryError)
