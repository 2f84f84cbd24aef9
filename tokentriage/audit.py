"""Records who changed what."""

from typing import Any

from django.db.models import Model

from cache_app.models import Project, Rule
from tokentriage.models import AuditEvent

COMMAND_LINE = "command line"
_SECRET = ("digest", "previous_digest", "encrypted_api_key", "password")


def record(actor: str, action: str, subject: Model | str, project_id: int | None = None, **details: Any) -> None:
    kind, name = ("", subject) if isinstance(subject, str) else (str(subject._meta.verbose_name), str(subject))
    subject_id = "" if isinstance(subject, str) else str(subject.pk)
    AuditEvent.objects.create(
        actor=actor,
        action=action,
        kind=kind,
        subject_id=subject_id,
        subject=name,
        project_id=project_id,
        details=details,
    )


def state_of(instance: Model | None) -> dict[str, Any]:
    return (
        {field.attname: getattr(instance, field.attname) for field in instance._meta.concrete_fields}
        if instance
        else {}
    )


def record_change(actor: str, instance: Model, before: dict[str, Any], action: str = "") -> None:
    """With each field's old and new value, except a secret's."""
    changed = {
        name: "changed" if name in _SECRET else {"from": before.get(name), "to": value}
        for name, value in state_of(instance).items()
        if before.get(name) != value and (before or value not in (None, ""))
    }
    project_id = instance.home_project_id if isinstance(instance, Rule) else getattr(instance, "project_id", None)
    project_id = instance.pk if isinstance(instance, Project) else project_id
    record(actor, action or ("changed" if before else "created"), instance, project_id, changes=changed)
