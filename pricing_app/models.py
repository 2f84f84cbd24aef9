"""Price snapshots, and the record of which one was current when."""

from typing import Any

from django.db import models
from django.utils import timezone

from pricing_app.core.cards import FIRST_RULES, RULES


class DollarField(models.DecimalField):
    """Postgres's unconstrained `numeric`, which keeps every digit."""

    def db_type(self, connection: Any) -> str:
        return "numeric"

    def check(self, **kwargs: Any) -> list[Any]:
        return models.Field.check(self, **kwargs)


class Snapshot(models.Model):
    """A dated set of rate cards. It is never edited or deleted: rows and statements name it as their basis."""

    name = models.CharField(max_length=100, unique=True)
    created_at = models.DateTimeField(auto_now_add=True)
    model_count = models.PositiveIntegerField("models")
    source_digest = models.CharField(max_length=64, blank=True, help_text="The SHA-256 of the imported file.")
    file_name = models.CharField(max_length=255, blank=True, db_default="")
    imported_by = models.CharField(max_length=255, blank=True, db_default="")
    list_name = models.CharField(max_length=100, blank=True, help_text="For own rates, the list that they lie over.")
    rules = models.PositiveSmallIntegerField(
        default=RULES, db_default=FIRST_RULES, help_text="The version of the rules by which its rates are applied."
    )
    cards = models.BinaryField()

    class Meta:
        ordering = ["-id"]
        verbose_name = "price snapshot"

    def __str__(self) -> str:
        return self.name


class Activation(models.Model):
    """Records that a snapshot became current. The latest one is in force."""

    snapshot = models.ForeignKey(Snapshot, models.PROTECT, related_name="activations")
    activated_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.snapshot} from {self.activated_at:%Y-%m-%d %H:%M} UTC"
