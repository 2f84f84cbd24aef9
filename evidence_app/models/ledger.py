"""One row for each request, and the sums over them."""

from enum import StrEnum
from operator import attrgetter
from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from cache_app.models import Project, ProxyKey
from cache_app.models.rules import choices
from evidence_app.core.dimensions import KeptIn, columns_kept_in
from evidence_app.core.groups import Facets
from evidence_app.core.outcome import Kind, Status, UsageSource
from pricing_app.core.usage import BUCKETS, Tokens
from pricing_app.models import DollarField

TOKEN_COLUMNS = tuple(f"{bucket}_tokens" for bucket in BUCKETS)
SOURCE_TOKEN_COLUMNS = tuple(f"source_{column}" for column in TOKEN_COLUMNS)
UNPRICED_EMBED = Q(embed_tariff_id__isnull=False, embed_usd__isnull=True)
NOT_PROXIED = Q(error="not_proxied")
WITH_UNPRICED_FEES = ~Q(unpriced_fees=[])
FOLDED_TARIFF = Q(summed_tariff_id__isnull=False) | Q(summed_source_tariff_id__isnull=False)
_counts, _source_counts = attrgetter(*TOKEN_COLUMNS), attrgetter(*SOURCE_TOKEN_COLUMNS)


def tokens_of(row: Any) -> Tokens:
    return Tokens(*_counts(row))


def source_tokens_of(row: Any) -> Tokens:
    return Tokens(*_source_counts(row))


class CostState(StrEnum):
    FREE = "free"
    PRICED = "priced"
    UNPRICED = "unpriced"
    MISSING = "missing"


def _with_token_columns(field: type[models.Field]) -> Any:
    def add(model: type[models.Model]) -> type[models.Model]:
        for column in (*TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS):
            model.add_to_class(column, field(default=0))
        return model

    return add


class StoredTariff(models.Model):
    """A tariff, stored once for all the rows that have it. The id is a hash of the terms."""

    id = models.UUIDField(primary_key=True)
    terms = models.TextField()
    needed_until = models.DateTimeField(db_default=Now())
    """No row that has this tariff is later."""


class KeptName(models.Model):
    """A tag, model or tariff that has rollups of its own, in one project and month. The id is a hash of all three."""

    id = models.UUIDField(primary_key=True)
    project_id = models.BigIntegerField()
    month = models.DateTimeField()
    allowance = models.TextField()

    class Meta:
        indexes = [models.Index(fields=["project_id", "month", "allowance"], name="kept_name_by_allowance")]


class BandEdge(models.Model):
    """A prompt length above which some snapshot, past or present, changes a rate. Rollups are split at each."""

    tokens = models.BigIntegerField(primary_key=True)
    is_applied = models.BooleanField(default=False)
    """Whether the rows from before it was added have been split at it too."""

    @classmethod
    def in_order(cls) -> list[int]:
        return sorted({0, *cls.objects.values_list("tokens", flat=True)})


@_with_token_columns(models.IntegerField)
class Row(models.Model):
    """One request. The table is partitioned by month, on the id, and holds no prompt or answer text."""

    id = models.UUIDField(primary_key=True)
    created_at = models.DateTimeField()
    project = models.ForeignKey(Project, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    key = models.ForeignKey(ProxyKey, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    rule_id = models.BigIntegerField(null=True)
    endpoint = models.TextField()
    upstream = models.TextField()
    model = models.TextField()
    served_model = models.TextField()
    stream = models.BooleanField()
    namespace = models.TextField()
    tags = ArrayField(models.TextField())

    status = models.TextField(choices=choices(Status))
    kind = models.TextField(choices=choices(Kind), null=True)
    reason = models.TextField()
    shadow_reason = models.TextField(null=True)
    """The reason, if it is one for which even `exact: serve` would not serve. Rollups are split by it."""
    not_stored = models.TextField()
    http_status = models.SmallIntegerField()
    error = models.TextField()
    duration_ms = models.IntegerField()
    provider_request_id = models.TextField()
    first_byte_ms = models.IntegerField(null=True)
    """How long `upstream` took to begin its reply, or to fail. Null if it was not called."""
    failed_attempts = models.JSONField(null=True)
    """The upstreams that were tried before it, each a `Tried` as an array."""

    usage_source = models.TextField(choices=choices(UsageSource))
    tariff_id = models.UUIDField(null=True)
    prompt_tokens = models.IntegerField()
    """The length that selects the long-context band."""
    snapshot_id = models.IntegerField()
    cost_state = models.TextField(choices=choices(CostState))
    cost_usd = DollarField(null=True)
    discount_usd = DollarField(null=True)
    reported_usd = DollarField(null=True)
    is_cost_reported = models.BooleanField(db_default=False)
    """No price is listed, so the cost is `reported_usd`."""
    unpriced_fees = ArrayField(models.TextField(), db_default=[])
    """The tools that the cost leaves out."""

    source_request = models.UUIDField(null=True)
    source_tariff_id = models.UUIDField(null=True)
    source_prompt_tokens = models.IntegerField()
    source_band = models.IntegerField()
    source_reported_usd = DollarField(null=True)
    source_duration_ms = models.IntegerField()
    similarity = models.FloatField(null=True)
    licence_id = models.BigIntegerField(null=True)
    is_wrong = models.BooleanField(db_default=False)
    semantic_note = models.TextField()

    embed_tariff_id = models.UUIDField(null=True)
    embed_tokens = models.IntegerField()
    embed_snapshot_id = models.IntegerField(null=True)
    embed_usd = DollarField(null=True)
    revision = models.SmallIntegerField()

    # What the rollups have in place of the row's own names, where those were folded.
    summed_tags = ArrayField(models.TextField(), null=True)
    is_model_folded = models.BooleanField(db_default=False)
    summed_tariff_id = models.UUIDField(null=True)
    summed_source_tariff_id = models.UUIDField(null=True)
    source_extras = DollarField(null=True)
    """Not dollars: the source's counts of fees and side calls, packed as `shared_tariffs` does."""

    class Meta:
        ordering = ["-id"]
        verbose_name = "request"
        indexes = [
            models.Index(fields=["key", "id"], name="row_by_key"),
            models.Index(fields=["project", "id"], name="row_by_project"),
            models.Index(fields=["id"], condition=Q(cost_state="unpriced"), name="row_unpriced"),
            models.Index(fields=["id"], condition=NOT_PROXIED, name="row_not_proxied"),
            models.Index(fields=["id"], condition=UNPRICED_EMBED, name="row_unpriced_embed"),
            models.Index(fields=["id", "project"], condition=Q(summed_tags__isnull=False), name="row_folded_tags"),
            models.Index(
                fields=["id", "project"], condition=Q(is_model_folded=True) | FOLDED_TARIFF, name="row_folded_model"
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


OWNERS = (*columns_kept_in(KeptIn.BASE_LEVELS), *columns_kept_in(KeptIn.OWN_LEVELS))
"""The columns of a rollup that only some levels fill in."""
FACETS = tuple(dict.fromkeys((*columns_kept_in(KeptIn.EVERY_LEVEL), *Facets.__struct_fields__)))


@_with_token_columns(models.BigIntegerField)
class Rollup(models.Model):
    """Sums over the rows of one hour, day or month that agree in all that decides a dollar."""

    level = models.TextField(db_collation="C")
    grain = models.TextField(db_collation="C")
    start = models.DateTimeField()

    project_id = models.BigIntegerField(null=True)
    rule_id = models.BigIntegerField(null=True)
    key_id = models.BigIntegerField(null=True)
    tag = models.TextField(null=True)

    model = models.TextField(null=True)
    served_model = models.TextField(null=True)
    status = models.TextField(null=True)
    kind = models.TextField(null=True)
    cost_state = models.TextField(null=True)
    snapshot_id = models.IntegerField(null=True)
    unpriced_tariff_id = models.UUIDField(null=True)
    """Of calls that have no price, or a fee without one."""
    source_tariff_id = models.UUIDField(null=True)
    source_band = models.IntegerField(null=True)
    licence_id = models.BigIntegerField(null=True)
    is_wrong = models.BooleanField(null=True)
    semantic_note = models.TextField(null=True)
    embed_snapshot_id = models.IntegerField(null=True)
    unpriced_embed_tariff_id = models.UUIDField(null=True)
    shadow_reason = models.TextField(null=True)
    # These are true or null, so that sums made before they existed needed no rewriting.
    has_unpriced_fees = models.BooleanField(null=True)
    is_estimated = models.BooleanField(null=True)
    is_cost_reported = models.BooleanField(null=True)
    is_source_cost_reported = models.BooleanField(null=True)

    requests = models.BigIntegerField()
    errors = models.BigIntegerField()
    cost_usd = DollarField()
    discount_usd = DollarField()
    embed_usd = DollarField()
    source_reported_usd = DollarField(db_default=0)
    source_extras = DollarField(db_default=0)
    avoided_ms = models.BigIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["level", "grain", "start", *OWNERS, *FACETS], nulls_distinct=False, name="one_rollup_a_group"
            )
        ]
        indexes = [
            models.Index(
                fields=[owner, "level", "grain", "start"],
                condition=Q(**{f"{owner}__isnull": False}),
                name=f"rollup_by_{owner}",
            )
            for owner in OWNERS
        ]


class Gap(models.Model):
    """Rows that are known to be absent."""

    source = models.TextField(primary_key=True)
    start = models.DateTimeField()
    end = models.DateTimeField()
    rows = models.IntegerField()
    cause = models.TextField()


class Job(models.Model):
    """A batch or a background response, whose usage is fetched from the provider once it has ended."""

    id = models.UUIDField(primary_key=True)
    """That of the request which began it."""
    packed = models.BinaryField(null=True)
    """A `PendingJob`. Null once it has been metered, or given up."""
    poll_at = models.DateTimeField()

    class Meta:
        indexes = [models.Index(fields=["poll_at"], condition=Q(packed__isnull=False), name="job_due")]
