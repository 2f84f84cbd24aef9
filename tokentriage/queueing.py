"""Hands work to Celery."""

from contextlib import suppress
from typing import Any

from kombu.exceptions import OperationalError

from evidence_app import repricing, tasks
from evidence_app.models import Repricing
from pricing_app.models import Snapshot


class QueueUnavailableError(Exception):
    pass


def queue(task: Any, *arguments: Any) -> None:
    try:
        task.delay(*arguments)
    except OperationalError as error:
        raise QueueUnavailableError(
            "Redis cannot be reached, so the work was not queued. Try again shortly."
        ) from error


def activate(snapshot: Snapshot, by: str) -> Repricing:
    requested = repricing.request(snapshot, by)
    with suppress(QueueUnavailableError):  # Beat looks for unfinished ones too.
        queue(tasks.reprice)
    return requested
