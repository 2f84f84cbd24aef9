import os
import time
from datetime import UTC, datetime
from uuid import UUID

import numpy as np
from django.db import connection

from cache_app.semantic.index import TABLE


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float16).astype(np.float32)


def fill_partition(partition, vectors, expires_at, questions=None):
    """Rows with no entry behind them. Each one's question is its position, unless given."""
    columns = (
        "own_partition, vector, question, fingerprint, created_at, expires_at, project_id, key_id, tags, end_users"
    )
    blank = ", model, served_model, namespace, answer, header"
    times = [datetime.fromtimestamp(moment, UTC) for moment in (time.time() - 60, expires_at)]
    with (
        connection.cursor() as cursor,
        cursor.copy(f"COPY {TABLE} ({columns}{blank}) FROM STDIN (FORMAT BINARY)") as copy,
    ):
        # A binary COPY takes any type's wire form as raw bytes.
        copy.set_types(
            [
                "uuid",
                "bytea",
                "text",
                "bytea",
                *["timestamptz"] * 2,
                *["int8"] * 2,
                *["text[]"] * 2,
                *["text"] * 4,
                "bytea",
            ]
        )
        for position, vector in enumerate(vectors):
            wire = len(vector).to_bytes(2) + b"\0\0" + vector.astype(">f2").tobytes()
            text = questions[position] if questions else str(position)
            copy.write_row(
                [UUID(bytes=partition), wire, text, os.urandom(32), *times, 1, 1, [], [], "", "", "", "", b""]
            )
