"""Who may call the proxy, and what belongs to whom."""

import uuid
from datetime import UTC, datetime, timedelta

from django.apps import apps
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone

from cache_app.core.secrets import KEY_PREFIX, SHOWN_CHARACTERS, new_secret
from cache_app.limits.limit import Limit, Measure, Span, nanodollars
from cache_app.rules.fingerprint import digest
from cache_app.storage.keyspace import Keyspace
from pricing_app.models import DollarField


class Installation(models.Model):
    """The one row that all instances on this database share."""

    identity = models.UUIDField(default=uuid.uuid4)
    secret_check = models.CharField(max_length=64)
    config_version = models.BigIntegerField(default=0)
    """Raised by a database trigger on any change to what the workers hold in memory."""
    guards_version = models.IntegerField(default=1)
    """That of the guards for which pairs and licences were last carried over."""
    first_key_issued = models.BooleanField(default=False)
    rows_kept_from = models.DateTimeField(default=datetime(1970, 1, 1, tzinfo=UTC))
    """Retention has deleted the rows before this."""

    def __str__(self) -> str:
        return self.identity.hex

    @classmethod
    def keyspace(cls) -> Keyspace:
        return Keyspace(cls.objects.get().identity.hex[:12])


class Limited(models.Model):
    budget_usd = DollarField(
        "budget, in dollars",
        null=True,
        blank=True,
        validators=[MinValueValidator(0), MaxValueValidator(9_000_000)],
        help_text="For calls to providers. Hits are still served when it is spent.",
    )
    budget_period = models.CharField(
        max_length=8, choices=[("day", "UTC day"), ("month", "UTC month")], default="month", blank=True
    )
    budget_enforce = models.BooleanField(
        "enforce the budget", default=True, help_text="Unticked, it only raises alerts, and refuses no call."
    )
    requests_per_minute = models.PositiveIntegerField(null=True, blank=True, help_text="Hits count too.")
    tokens_per_minute = models.PositiveIntegerField(null=True, blank=True, help_text="In and out, of forwarded calls.")

    class Meta:
        abstract = True

    def limits(self) -> tuple[Limit, ...]:
        budget = None if self.budget_usd is None else nanodollars(self.budget_usd)
        terms = (
            (Measure.NANODOLLARS, Span(self.budget_period or Span.MONTH), budget, self.budget_enforce),
            (Measure.REQUESTS, Span.MINUTE, self.requests_per_minute, True),
            (Measure.TOKENS, Span.MINUTE, self.tokens_per_minute, True),
        )
        owner = "project" if isinstance(self, Project) else "key"
        return tuple(
            Limit(owner, self.pk, measure, span, ceiling, enforce)
            for measure, span, ceiling, enforce in terms
            if ceiling is not None
        )


LIMIT_FIELDS = ("budget_usd", "budget_period", "budget_enforce", "requests_per_minute", "tokens_per_minute")


class Project(Limited):
    slug = models.SlugField(max_length=64, unique=True, help_text="The project's name in the API. It cannot change.")
    name = models.CharField(max_length=200, blank=True)
    allow_provider_state = models.BooleanField(
        default=False,
        help_text="Let requests name files, vector stores and other state that was made outside the proxy. "
        "The provider's account is shared, so this project could then read any of that.",
    )
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["slug"]

    def __str__(self) -> str:
        return self.slug

    @classmethod
    def slugs(cls) -> dict[int, str]:
        return dict(cls.objects.values_list("id", "slug"))


class Credential(models.Model):
    """A secret that we issue. It is shown once and stored only as a hash."""

    secret_prefix: str

    name = models.CharField(max_length=200)
    prefix = models.CharField(max_length=16, editable=False, help_text="The secret's first characters.")
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    revoked_at = models.DateTimeField(null=True, blank=True, editable=False)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.name} ({self.prefix}…)"

    def issue(self) -> str:
        """Saves it with a new secret, and returns the secret."""
        secret = new_secret(self.secret_prefix)
        self.prefix, self.digest = secret[:SHOWN_CHARACTERS], digest(secret.encode())
        self.save()
        return secret

    def revoke(self) -> None:
        self.revoked_at = self.revoked_at or timezone.now()
        self.save(update_fields=["revoked_at"])


class ProxyKey(Credential, Limited):
    """The key that an SDK sends to the proxy. It is revoked rather than deleted, because rows name it."""

    secret_prefix = KEY_PREFIX

    project = models.ForeignKey(Project, models.PROTECT, related_name="keys")
    expires_at = models.DateTimeField(null=True, blank=True)
    allowed_models = ArrayField(
        models.CharField(max_length=200),
        default=list,
        blank=True,
        help_text="Patterns like gpt-4o*. With none, any model.",
    )
    allowed_upstreams = ArrayField(
        models.CharField(max_length=64),
        default=list,
        db_default=[],
        blank=True,
        help_text="Upstreams' names. With none, any upstream. A fallback that is not listed is not tried.",
    )
    previous_digest = models.CharField(max_length=64, blank=True, editable=False)
    previous_expires_at = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["-id"]

    def clean(self) -> None:
        known = set(apps.get_model("cache_app.Upstream").objects.values_list("name", flat=True))
        if unknown := [name for name in self.allowed_upstreams or () if name not in known]:
            raise ValidationError({"allowed_upstreams": f"There is no upstream '{unknown[0]}'."})

    def rotate(self, grace_seconds: int) -> str:
        """Issues a new secret, keeping the key's entries, rows and limits. The old one works for the grace period."""
        self.previous_digest = self.digest
        self.previous_expires_at = timezone.now() + timedelta(seconds=grace_seconds)
        return self.issue()


class IssuedId(models.Model):
    """The id of a response, item, container, file, batch or conversation that a provider gave to a project."""

    pk = models.CompositePrimaryKey("name", "project_id")
    name = models.TextField(db_collation="C")
    project = models.ForeignKey(Project, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    issued_at = models.DateTimeField(db_index=True)
    holding = models.BinaryField(null=True)
    """A packed `Holding`."""
    is_lasting = models.BooleanField(db_default=False)
    """The provider keeps such a thing until it is deleted, so retention keeps its owner."""

    def __str__(self) -> str:
        return self.name
