"""Postgres's advisory locks, which order work across processes."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum

import psycopg
from django.conf import settings
from django.db import connection

from cache_app.storage.watchdog import MAX_SILENCE_SECONDS


class Lock(IntEnum):
    SET_UP = 7_474_001
    PURGE = 7_474_002
    LEDGER = 7_474_003
    ACTIVATION = 7_474_004
    CALIBRATION = 7_474_005
    INDEXING = 7_474_006
    JUDGING = 7_474_007
    ALERTING = 7_474_008
    RETENTION = 7_474_009
    ANALYSIS = 7_474_010
    JOBS = 7_474_011


def advisory_lock(lock: Lock, *, shared: bool = False) -> None:
    """Takes the lock until the transaction ends."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}(%s)", [lock.value])


@contextmanager
def try_lock(lock: Lock) -> Iterator[bool]:
    """Takes the lock for periodic work that spans transactions. Yields False if another process has it.

    The lock has a session of its own, which Postgres ends if this process, or its link, freezes.
    """
    with connection.wrap_database_errors:
        session = psycopg.connect(settings.DATABASE_URL, autocommit=True)
    with session, ThreadPoolExecutor(1) as pool:
        with connection.wrap_database_errors:
            session.execute(f"SET idle_session_timeout = '{MAX_SILENCE_SECONDS} s'")
            taken = session.execute("SELECT pg_try_advisory_lock(%s)", [lock.value]).fetchone() == (True,)
        pool.submit(_keep_alive, session, done := threading.Event())
        try:
            yield taken
        finally:
            done.set()


def _keep_alive(session: psycopg.Connection, done: threading.Event) -> None:
    """Keeps the lock's session from idling out. If it is lost anyway, the work is safe beside another process's."""
    while not done.wait(MAX_SILENCE_SECONDS / 5):
        session.execute("SELECT")
    session.execute("SELECT pg_advisory_unlock_all()")  # Closing would release it only a moment later.
