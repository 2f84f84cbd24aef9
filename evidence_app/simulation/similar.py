"""The semantic tier in memory, with the product's embedder and guards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from cache_app.policy import Policy
from cache_app.semantic.embedders import Embedder
from cache_app.semantic.matching import NEIGHBOURS, Neighbour, choose
from cache_app.semantic.scorer import Vectors
from cache_app.semantic.terms import Gate
from evidence_app.opportunities.events import Event, Match, is_live
from evidence_app.simulation.trace import Question


class _Partition:
    def __init__(self) -> None:
        self.questions: list[tuple[Event, Question]] = []
        self.vectors: Vectors = np.zeros((0, 0), np.float32)

    def add(self, event: Event, question: Question, vector: Vectors) -> None:
        if len(self.questions) == len(self.vectors):
            self.vectors = np.resize(self.vectors, (2 * len(self.vectors) + 1, len(vector)))
        self.vectors[len(self.questions)] = vector
        self.questions.append((event, question))

    def nearest(self, vector: Vectors, at: float, policy: Policy) -> dict[int, tuple[Neighbour, Event]]:
        cosines = self.vectors[: len(self.questions)] @ vector if self.questions else np.zeros(0)
        close = sorted(np.flatnonzero(cosines >= policy.threshold).tolist(), key=lambda index: -cosines[index])
        found = [
            (Neighbour(float(cosines[index]), question.text, question.answer, self.vectors[index], b""), source)
            for index in close
            for source, question in [self.questions[index]]
            if is_live(source, at, policy.ttl_seconds)
        ]
        return {id(pair[0]): pair for pair in found[:NEIGHBOURS]}


def semantic_matches(
    misses: Iterable[Event], questions: dict[int, Question], embedder: Embedder, policy: Policy
) -> Iterator[Match]:
    """As in shadow, a question that matched is not indexed."""
    partitions: dict[bytes, _Partition] = defaultdict(_Partition)
    for event in misses:
        question = questions.get(id(event))
        if not question or not event.is_billed or (vector := embedder.embed(question.text).vector) is None:
            continue
        partition = partitions[question.partition]
        near = partition.nearest(vector, event.at, policy)
        choice = choose(question.text, vector, [pair[0] for pair in near.values()], Gate(policy.threshold))
        if choice.is_match:
            yield event, near[id(choice.candidate)][1]
        elif question.answer:
            partition.add(event, question, vector)
