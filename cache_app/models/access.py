"""Who may call the proxy, and what belongs to whom."""

import uuid

from django.db import models
from django.utils import timezone

from cache_app.secrets import KEY_PREFIX, SHOWN_CHARACTERS, digest, new_secret


class Installation(models.Model):
    """The one row that all instances on this database share."""

    identity = models.UUIDField(default=uuid.uuid4)
    secret_check = models.CharField(max_length=64)
    config_version = models.BigIntegerField(default=0)
    """Raised by a database trigger on any change to what the workers hold in memory."""
    first_key_issued = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.identity.hex


class Project(models.Model):
    slug = models.SlugField(max_length=64, unique=True, help_text="The project's name in the API. It cannot change.")
    name = models.CharField(max_length=200, blank=True)
    allow_provider_state = models.BooleanField(
        default=False,
        help_text="Let requests name files, conversations and vector stores held by the provider. "
        "The provider's account is shared, so this project could then read any project's.",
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
    """A secret of ours. It is shown once and stored only as a hash."""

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
        """Save with a new secret, and return it."""
        secret = new_secret(self.secret_prefix)
        self.prefix, self.digest = secret[:SHOWN_CHARACTERS], digest(secret.encode())
        self.save()
        return secret

    def revoke(self) -> None:
        self.revoked_at = self.revoked_at or timezone.now()
        self.save(update_fields=["revoked_at"])


class ProxyKey(Credential):
    """Revoked rather than deleted, because rows name it."""

    secret_prefix = KEY_PREFIX

    project = models.ForeignKey(Project, models.PROTECT, related_name="keys")

    class Meta:
        ordering = ["-id"]


class IssuedId(models.Model):
    """A response, item or container id that a provider gave to a project."""

    pk = models.CompositePrimaryKey("name", "project_id")
    name = models.TextField(db_collation="C")
    project = models.ForeignKey(Project, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    issued_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.name
