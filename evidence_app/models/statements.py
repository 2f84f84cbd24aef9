"""Closed statements, and the record of each repricing."""

from typing import Any

from django.db import models

from cache_app.models import Project
from pricing_app.core.money import read_exact_json
from pricing_app.models import Snapshot


class Repricing(models.Model):
    """A request to make a snapshot current, and then what that did to the savings."""

    snapshot = models.ForeignKey(Snapshot, models.PROTECT, related_name="+")
    previous = models.ForeignKey(Snapshot, models.PROTECT, null=True, related_name="+")
    requested_by = models.TextField()
    is_rollback = models.BooleanField(db_default=False)
    requested_at = models.DateTimeField(auto_now_add=True)
    activated_at = models.DateTimeField(null=True)
    explanation = models.BinaryField(null=True)
    """JSON."""

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Repricing {self.pk}"

    @property
    def state(self) -> str:
        return "done" if self.explanation else "explaining" if self.activated_at else "repricing"


class Statement(models.Model):
    start = models.DateTimeField()
    end = models.DateTimeField()
    title = models.TextField()
    project = models.ForeignKey(Project, models.PROTECT, null=True, related_name="+")
    filters = models.JSONField()
    """The filters as they were given, so that a restatement can use them again."""
    snapshot = models.ForeignKey(Snapshot, models.PROTECT, related_name="+")
    restates = models.ForeignKey("self", models.PROTECT, null=True, related_name="restatements")
    closed_at = models.DateTimeField()
    closed_by = models.TextField()
    document = models.BinaryField()
    """The JSON that is downloaded. Everything shown of a statement is read from it."""

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"Statement {self.pk}: {self.title}"

    def content(self) -> Any:
        return read_exact_json(bytes(self.document))
