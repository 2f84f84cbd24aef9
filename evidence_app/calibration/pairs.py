"""Logs each request's best candidate, and keeps the log within its limits of size and age."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

import numpy as np
from django.db.models import Count, QuerySet
from django.utils import timezone

from cache_app.bulk import delete_in_chunks
from cache_app.exact.entry import Entry, unpack
from cache_app.semantic.index import storable
from cache_app.semantic.matching import Neighbour
from cache_app.semantic.scorer import Vectors
from evidence_app.models import Pair, Window

MAX_PAIRS = 20_000
"""For each rule and project, beside those that a window holds."""


def log(
    asker: Entry,
    question: str,
    vector: Vectors,
    candidate: Neighbour,
    *,
    rule_id: int,
    terms: str,
    is_served: bool,
    licence_id: int | None,
) -> None:
    cached = unpack(candidate.header)
    Pair.objects.create(
        **Pair.columns_of(asker) | {"served_model": cached.served_model},
        request_id=UUID(bytes=asker.id),
        rule_id=rule_id,
        terms=terms,
        similarity=candidate.similarity,
        is_served=is_served,
        licence_id=licence_id if is_served else None,
        cached_fingerprint=cached.fingerprint,
        cached_key_id=cached.key_id,
        cached_tags=list(cached.tags),
        cached_end_users=list(cached.end_users),
        question=storable(question),
        cached_question=candidate.question,
        cached_answer=candidate.answer,
        vectors=np.stack([vector, candidate.vector]).astype("<f2").tobytes(),
    )


def read_vectors(stored: Sequence[bytes | memoryview]) -> tuple[Vectors, Vectors]:
    """The questions' and the cached questions'."""
    both = np.frombuffer(b"".join(stored), "<f2").reshape(len(stored), 2, -1).astype(np.float32)
    return both[:, 0], both[:, 1]


def erase(pairs: QuerySet[Pair]) -> None:
    """Their scores and labels stay, so that a licence can still be re-derived."""
    texts = dict.fromkeys(("question", "cached_question", "cached_answer", "namespace"), "")
    pairs.filter(is_erased=False).update(is_erased=True, vectors=b"", end_users=[], cached_end_users=[], **texts)


def trim(text_days: float) -> None:
    old = Pair.objects.filter(is_erased=False, created_at__lt=timezone.now() - timedelta(days=text_days))
    delete_in_chunks(old.filter(drawn_at=None))
    erase(old)
    crowded = (
        Pair.objects.order_by().values("rule_id", "project_id").annotate(pairs=Count("*")).filter(pairs__gt=MAX_PAIRS)
    )
    for subject in crowded.values("rule_id", "project_id"):
        pairs = Pair.objects.filter(**subject)
        spare = pairs.filter(drawn_at=None, id__lt=pairs.values_list("id", flat=True)[MAX_PAIRS - 1])
        if window := Window.objects.filter(**subject).only("first_request", "last_request").first():
            spare = spare.exclude(request_id__range=(window.first_request, window.last_request))
        delete_in_chunks(spare)
