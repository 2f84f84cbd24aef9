"""Bulk writes to Postgres, and the locks that order them."""

import zlib
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from django.db import connection


class Lock(IntEnum):
    SET_UP = 7_474_001
    PURGE = 7_474_002
    LEDGER = 7_474_003
    ACTIVATION = 7_474_004


def hold(lock: Lock, *, shared: bool = False) -> None:
    """Until the end of the transaction."""
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT pg_advisory_xact_lock{'_shared' if shared else ''}(%s)", [lock.value])


def stage(table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """COPY rows into a temporary table with these columns of `table`, and return its name.

    COPY cannot skip or update what is already there; an INSERT from the staged rows can.
    """
    staged = f"staged_{zlib.crc32(repr((table, columns)).encode())}"
    with connection.cursor() as cursor, connection.wrap_database_errors:
        cursor.execute(
            f"CREATE TEMPORARY TABLE IF NOT EXISTS {staged} ON COMMIT DELETE ROWS "
            f"AS SELECT {', '.join(columns)} FROM {table} WITH NO DATA"
        )
        cursor.execute(f"DELETE FROM {staged}")
        cursor.execute(f"SELECT * FROM {staged} LIMIT 0")
        types = [column.type_code for column in cursor.description]
        with cursor.copy(f"COPY {staged} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)
    return staged
