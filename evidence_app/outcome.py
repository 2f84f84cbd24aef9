"""What became of one request, as the proxy hands it to the ledger.

Fields are stored in journals by position: add new ones at the end, with a default.
"""

from enum import StrEnum

from msgspec import Struct

from pricing_app.usage import Usage


class Status(StrEnum):
    HIT = "hit"
    WOULD_HIT = "would_hit"
    MISS = "miss"
    BYPASS = "bypass"


class Kind(StrEnum):
    EXACT = "exact"
    SEMANTIC = "semantic"


class UsageSource(StrEnum):
    PROVIDER = "provider"
    REPLAY = "replay"
    MISSING = "missing"
    """The provider may have billed the call, and never said for what."""
    NONE = "none"
    """Nothing was billed: the call was refused, or is of a kind that is free."""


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
    revision: int = 0
    """A later finding about the request is written as the whole outcome again, with a higher revision."""
