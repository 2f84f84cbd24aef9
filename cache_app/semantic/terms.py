"""Under what conditions a semantic match is made, and served."""

from msgspec import Struct

GUARDS_VERSION = 1
"""Raise it with any change to what the guards refuse: a licence is measured under one version."""


def terms_of(generation: int, embedder: str) -> str:
    """Pairs, labels and licences count only under the terms that they were made under."""
    return f"rule generation {generation}, embedder {embedder}, guards {GUARDS_VERSION}"


class Gate(Struct, frozen=True):
    """What a candidate that the guards accept must also pass."""

    cosine: float
    licence_id: int | None = None
    window_id: int | None = None
    """Set if a score fitted on this window must reach `score` too."""
    score: float = 0
    lapses_at: float | None = None
