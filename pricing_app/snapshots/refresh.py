"""Fetches a price file from an address."""

import hashlib

import httpx

from pricing_app.importers import PriceFileError
from pricing_app.importers.detect import MAX_FILE_BYTES
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.snapshot_import import draft_of


def import_if_new(url: str) -> Snapshot | None:
    """Imports the file at the address. One that was imported before is skipped, or a roll-back would be undone."""
    content = bytearray()
    with httpx.stream("GET", url, follow_redirects=True, timeout=60) as response:
        if not response.is_success:  # Without httpx's own message, which would log a token in the address.
            raise PriceFileError(f"The server answered {response.status_code}.")
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > MAX_FILE_BYTES:
                break
    if Snapshot.objects.filter(source_digest=hashlib.sha256(content).hexdigest()).exists():
        return None
    snapshot = draft_of(bytes(content)).save(by="the scheduled refresh")
    return None if snapshot_store.is_current(snapshot) else snapshot
