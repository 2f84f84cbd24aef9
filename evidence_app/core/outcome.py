"""What became of one request, as the proxy hands it to the ledger.

Fields are stored in journals by position: add new ones at the end, with a default.
"""

from decimal import Decimal
from enum import StrEnum
from typing import Any

from msgspec import Struct

from cache_app.core.entry import Entry
from evidence_app.core.ids import timestamp_of
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Usage


class Status(StrEnum):
    HIT = "hit"
    WOULD_HIT = "would_hit"
    MISS = "miss"
    BYPASS = "bypass"
    PARTIAL_HIT = "partial_hit"
    """An embedding batch of which some inputs were cached. Their tokens are apportioned, not reported."""
    JUDGING = "judging"
    """Not a proxied request: a call that we made to a judge model. Its cost is metacost."""


REQUEST_STATUSES = (Status.HIT, Status.WOULD_HIT, Status.MISS, Status.BYPASS)


class Kind(StrEnum):
    EXACT = "exact"
    SEMANTIC = "semantic"
    NORMALIZED = "normalized"


class Note(StrEnum):
    """Why the semantic tier did not match a request that it could have, where that is worth counting."""

    OVERLOAD = "skipped_overload"
    UNAVAILABLE = "skipped_unavailable"
    TOO_LONG = "too_long"
    ACROSS_USERS = "across_users"
    """It would have matched another end user's question. The row's source is that entry."""


class Claim(StrEnum):
    """The figure that a match's dollar belongs to."""

    LICENSED = "savings"
    EXCLUDED_SEMANTIC = "excluded_semantic"
    EXCLUDED_FLAGGED = "excluded_flagged"
    SHADOW = "shadow_savings"


def is_licensed(kind: str | None, licence_id: int | None) -> bool:
    """May a hit's dollar be claimed, unless it is later found wrong?"""
    return kind == Kind.EXACT or bool(licence_id)


def claim_of(row: Any) -> Claim | None:
    """The figure that the dollar of a row, or of a group of rows, belongs to."""
    if row.status != Status.HIT:
        return Claim.SHADOW if row.status == Status.WOULD_HIT else None
    if is_licensed(row.kind, row.licence_id) and not row.is_wrong:
        return Claim.LICENSED
    return Claim.EXCLUDED_FLAGGED if row.kind == Kind.EXACT else Claim.EXCLUDED_SEMANTIC


class UsageSource(StrEnum):
    PROVIDER = "provider"
    ESTIMATED = "estimated"
    """The call ended without full usage. The counts that were not reported are estimated."""
    REPLAY = "replay"
    MISSING = "missing"
    """The provider may have billed the call, and never said for what."""
    NONE = "none"
    """Nothing was billed: the call was refused, or is of a kind that is free."""


class Tried(Struct, frozen=True, array_like=True, gc=False):
    """One attempt at an upstream."""

    upstream: str
    http_status: int
    """0 if there was no reply."""
    error: str
    first_byte_ms: int


UPSTREAMS_FAULTS = (
    *("upstream_error", "upstream_unreachable", "upstream_broke_off", "upstream_timeout", "upstream_credentials"),
    "unfinished_reply",
)


def is_upstreams_fault(http_status: int, error: str) -> bool:
    """Did the upstream fail, as against refusing a bad request? A 429 counts: another might have answered."""
    return error in UPSTREAMS_FAULTS and not (300 <= http_status < 500 and http_status != 429)


class Outcome(Struct, array_like=True, gc=False):
    id: bytes
    project_id: int
    key_id: int
    snapshot_id: int
    endpoint: str
    upstream: str
    rule_id: int | None = None
    model: str = ""
    stream: bool = False
    namespace: str = ""
    tags: tuple[str, ...] = ()
    status: Status = Status.BYPASS
    kind: Kind | None = None
    reason: str = ""
    not_stored: str = ""
    http_status: int = 0
    error: str = ""
    duration_ms: int = 0
    provider_request_id: str = ""
    usage_source: UsageSource = UsageSource.NONE
    usage: Usage | None = None
    source_request: bytes | None = None
    source_usage: Usage | None = None
    source_duration_ms: int = 0
    similarity: float | None = None
    licence_id: int | None = None
    embed_usage: Usage | None = None
    semantic_note: str = ""
    unused: Decimal | None = None
    """Keeps the place of a field that journals of format 1 have."""
    revision: int = 0
    """A later finding about the request is written as the whole outcome again, with a higher revision."""
    tallies: tuple[tuple[str, str, int], ...] = ()
    """For each budget: its counter, the worker, and the nanodollars that the worker has spent of it with this call."""
    first_byte_ms: int | None = None
    """How long `upstream` took to begin its reply, or to fail. None if it was not called."""
    failed_attempts: tuple[Tried, ...] = ()
    """The upstreams that were tried before it. None of them billed."""

    def set_source(self, entry: Entry, prices: PriceList) -> None:
        """Names the entry that the request matched, whose call is the one that a hit saves."""
        self.source_request, self.source_duration_ms = entry.id, entry.duration_ms
        self.source_usage = entry.usage and prices.timed(entry.usage, timestamp_of(self.id))
