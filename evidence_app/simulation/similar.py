"""The semantic tier in memory, with the product's embedder and guards."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from cache_app.policy import Policy, Scope
from cache_app.semantic.embedders import Embedder
from cache_app.semantic.matching import NEIGHBOURS, Neighbour, choose
from cache_app.semantic.scorer import Vectors
from cache_app.semantic.terms import Gate
from evidence_app.opportunities.events import Event, Match, is_live
from evidence_app.simulation.trace import Question


class _Partition:
    def __init__(self, ttl_seconds: int) -> None:
        self._ttl_seconds = ttl_seconds
        self._questions: list[tuple[Event, Question]] = []
        self._vectors: Vectors = np.zeros((0, 0), np.float32)

    def add(self, event: Event, question: Question, vector: Vectors) -> None:
        if len(self._questions) == len(self._vectors):
            self._make_room(event.at, len(vector))
        self._vectors[len(self._questions)] = vector
        self._questions.append((event, question))

    def _make_room(self, at: float, dimensions: int) -> None:
        """Expired questions go, so that a search takes as long as one TTL's traffic and not the whole log's."""
        live = [index for index, (source, _) in enumerate(self._questions) if is_live(source, at, self._ttl_seconds)]
        self._questions = [self._questions[index] for index in live]
        self._vectors = np.resize(self._vectors[live], (len(live) * 5 // 4 + 1, dimensions))

    def nearest(self, vector: Vectors, at: float, threshold: float) -> list[tuple[Neighbour, Event]]:
        cosines = self._vectors[: len(self._questions)] @ vector if self._questions else np.zeros(0)
        close = sorted(np.flatnonzero(cosines >= threshold).tolist(), key=lambda index: -cosines[index])
        found = (
            (Neighbour(float(cosines[index]), question.text, question.answer, self._vectors[index], b""), source)
            for index in close
            for source, question in [self._questions[index]]
            if is_live(source, at, self._ttl_seconds)
        )
        return list(islice(found, NEIGHBOURS))


def semantic_matches(
    misses: Iterable[Event], questions: dict[int, Question], embedder: Embedder, policy: Policy
) -> Iterator[Match]:
    """As in shadow, a question that matched is not indexed."""
    partitions: dict[Hashable, _Partition] = defaultdict(lambda: _Partition(policy.ttl_seconds))
    for event in misses:
        question = questions.get(id(event))
        if not question or not event.is_billed or (vector := embedder.embed(question.text).vector) is None:
            continue
        partition = partitions[question.partition, policy.scope is Scope.KEY and event.caller]
        near = partition.nearest(vector, event.at, policy.threshold)
        choice = choose(question.text, vector, [neighbour for neighbour, _ in near], Gate(policy.threshold))
        if choice.is_match:
            yield event, next(source for neighbour, source in near if neighbour is choice.candidate)
        elif question.answer:
            partition.add(event, question, vector)
