"""Keeps the sampled requests, within limits of size and age."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from uuid import UUID

import msgspec
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet, Sum
from django.utils import timezone
from msgspec import Struct

from cache_app.core.entry import Entry
from cache_app.models import Project, Rule
from cache_app.providers import DIALECTS
from cache_app.providers.errors import ProxyError
from cache_app.purge.tombstones import Tombstones
from cache_app.rules.fingerprint import sharing_of
from cache_app.rules.policy import Policy, SampledMode, SemanticMode
from cache_app.storage.bulk import delete_in_chunks, insert
from cache_app.storage.duty_cycle import GROWN_WITHIN
from cache_app.tenancy.directory import Directory
from evidence_app.calibration.active_licences import licensed_criteria
from evidence_app.core.ids import first_id_at, time_of
from evidence_app.core.outcome import Kind
from evidence_app.models import Analysis, Sample
from evidence_app.opportunities.replay import NOT_RECORDED, Event

KEPT_DAYS = 7
MAX_BYTES = 48 * 2**20
"""For each project. A sample counts as at least `_MIN_BYTES`."""
_MIN_BYTES = 2500
_TABLE = Sample._meta.db_table
_decode_event = msgspec.msgpack.Decoder(Event).decode


class Sampled(Struct, array_like=True):
    asker: Entry
    event: Event
    draw: float
    rate: float


def save(sampled: Sequence[Sampled], tombstones: Tombstones) -> None:
    """Saves the samples that no purge covers. Safe to repeat. Call it in a transaction."""
    tombstones.hold()
    if rows := [_columns(one) for one in sampled if not tombstones.covers(one.asker)]:
        insert(_TABLE, list(rows[0]), [list(row.values()) for row in rows])


def _columns(one: Sampled) -> dict[str, object]:
    event = msgspec.msgpack.encode(one.event)
    return Sample.columns_of(one.asker) | {
        "id": UUID(bytes=one.asker.id),
        "created_at": time_of(one.asker.id),
        "draw": one.draw,
        "rate": one.rate,
        "size_bytes": max(len(event), _MIN_BYTES),
        "event": event,
    }


def event_of(sample: Sample) -> Event | None:
    """Decodes the sample. Returns None if it has neither sharing nor text to tell who may be served it."""
    event = _decode_event(sample.event)
    event.name, event.weight = str(sample.id), 1 / sample.rate
    if event.sharing is not NOT_RECORDED:
        return event
    if not event.text:
        return None
    dialect, request = DIALECTS[event.text.path], event.text.parsed()
    try:
        event.sharing = sharing_of(dialect, request, dialect.parameters_of(request))
    except ProxyError:
        return None
    return event


class EffectiveRules:
    """The rules as they act in each project: one that is serving similar requests serves sampled ones too."""

    def __init__(self) -> None:
        self._directory = Directory(callers={}, policies=[rule.policy() for rule in Rule.objects.all()], targets={})
        self._licensed = {kind: licensed_criteria(kind) for kind in (Kind.SEMANTIC, Kind.NORMALIZED)}
        self._acting = cache(self._in_project)

    def of_project(self, project_id: int) -> list[Policy]:
        policies = self._directory.policies
        return [self._acting(policy, project_id) for policy in policies if policy.project_id in (None, project_id)]

    def of_sample(self, sample: Sample) -> Policy:
        """Returns the rule that would match the sample now."""
        policy = self._directory.policy_for(sample.project_id, sample.key_id, sample.model, tuple(sample.tags))
        return self._acting(policy, sample.project_id)

    def _in_project(self, policy: Policy, project_id: int) -> Policy:
        modes = {Kind.SEMANTIC: policy.semantic} | ({Kind.NORMALIZED: policy.normalized} if policy.normalizer else {})
        serves_similar = any(
            mode is SemanticMode.SERVE
            or (mode is SemanticMode.LICENSED and (policy.rule_id, project_id) in self._licensed[kind])
            for kind, mode in modes.items()
        )
        return replace(policy, sampled=SampledMode.SERVE) if serves_similar else policy


def erase(samples: QuerySet[Sample]) -> None:
    """Deletes the samples and their analysis, whose suggested patterns quote a few words of a prompt."""
    Analysis.objects.filter(project_id__in=samples.values("project_id")).delete()
    samples.delete()


def trim(text_days: float) -> None:
    now = timezone.now()
    delete_in_chunks(Sample.objects.filter(id__lt=first_id_at(now - timedelta(days=min(text_days, KEPT_DAYS)))))
    own = Sample.objects.filter(project_id=OuterRef("pk"))
    Analysis.objects.filter(~Exists(own)).delete()
    for project in Project.objects.filter(Exists(own.filter(id__gt=first_id_at(now - GROWN_WITHIN)))):
        samples = Sample.objects.filter(project=project)
        if samples.aggregate(size=Sum("size_bytes", default=0))["size"] > MAX_BYTES:
            _downsample(samples)


@transaction.atomic
def _downsample(samples: QuerySet[Sample]) -> None:
    """Keeps fewer questions over the whole period, so that slow repeats still show."""
    room, sizes = MAX_BYTES * 0.8, samples.order_by("draw").values_list("draw", "size_bytes")
    cut = next((draw for draw, size in sizes if (room := room - size) < 0), 1)
    samples.filter(draw__gte=cut).delete()
    samples.filter(rate__gt=cut).update(rate=cut)
