"""Rows as JSON Lines, with all savings under one snapshot."""

from collections.abc import Iterator

from django.db.models import QuerySet

from cache_app.models import Project
from evidence_app.exports.batches import batches
from evidence_app.models import Row
from evidence_app.presentation import row_json
from evidence_app.receipts import receipts_for
from pricing_app import snapshots
from pricing_app.money import write_json


def as_json_lines(rows: QuerySet[Row]) -> Iterator[bytes]:
    prices = snapshots.current()
    for batch in batches(rows):
        slugs = Project.slugs()
        yield b"".join([write_json(row_json(receipt, slugs)) + b"\n" for receipt in receipts_for(batch, prices)])
