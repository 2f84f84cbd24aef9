"""The record of what the cache holds, and of what has been purged from it."""

from django.contrib.postgres.fields import ArrayField
from django.db import models

from cache_app.exact.entry import Entry, unpack
from cache_app.models.access import Project, ProxyKey


class StoredEntry(models.Model):
    id = models.UUIDField(primary_key=True, help_text="Also the id of the request whose reply this is.")
    fingerprint = models.BinaryField(unique=True)
    project = models.ForeignKey(Project, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    key = models.ForeignKey(ProxyKey, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    endpoint = models.TextField()
    model = models.TextField()
    served_model = models.TextField()
    namespace = models.TextField()
    tags = ArrayField(models.TextField())
    created_at = models.DateTimeField()
    expires_at = models.DateTimeField(db_index=True)
    size_bytes = models.IntegerField()
    packed = models.BinaryField()

    class Meta:
        ordering = ["-id"]
        verbose_name = "cache entry"
        verbose_name_plural = "cache entries"

    def __str__(self) -> str:
        return str(self.id)

    def entry(self) -> Entry:
        return unpack(bytes(self.packed))


class Purge(models.Model):
    """Outlives every entry that it covers, so that none can come back. A null field matches anything."""

    project_id = models.BigIntegerField(null=True)
    key_id = models.BigIntegerField(null=True)
    tag = models.TextField(null=True)
    model = models.TextField(null=True)
    namespace = models.TextField(null=True)
    fingerprint = models.BinaryField(null=True)
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"Purge {self.pk}"
