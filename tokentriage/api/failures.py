"""How the API reports what went wrong."""

from typing import Any

from django.core.exceptions import ValidationError as ModelValidationError
from django.db import IntegrityError, InterfaceError, OperationalError
from django.db.models import ProtectedError
from django.http import HttpRequest, JsonResponse
from rest_framework import exceptions, serializers
from rest_framework.response import Response
from rest_framework.views import exception_handler

from cache_app.exact.record import PurgeIncompleteError
from evidence_app.calibration.review import NotDrawnError
from evidence_app.statements.closing import CannotCloseError
from tokentriage.queueing import QueueUnavailableError


class Conflict(exceptions.APIException):
    status_code = 409


class Unavailable(exceptions.APIException):
    status_code = 503


def as_api_error(error: Exception) -> Exception:
    if isinstance(error, ModelValidationError):
        error = exceptions.ValidationError(serializers.as_serializer_error(error))
    elif isinstance(error, ProtectedError):
        error = Conflict("Keys, tokens or statements name it, so it cannot be deleted. Revoke its keys instead.")
    elif isinstance(error, IntegrityError):
        error = Conflict("Another change got there first. Read the current state and try again.")
    elif isinstance(error, CannotCloseError | NotDrawnError):
        error = Conflict(str(error))
    elif isinstance(error, PurgeIncompleteError | QueueUnavailableError):
        error = Unavailable(str(error))
    elif isinstance(error, OperationalError | InterfaceError):
        error = Unavailable("Postgres cannot be reached. Try again shortly.")
    return error


def explain_failure(error: Exception, context: dict[str, Any]) -> Response | None:
    return exception_handler(as_api_error(error), context)


def no_such_path(request: HttpRequest) -> JsonResponse:
    return JsonResponse(
        {"detail": "No such path. Paths have no trailing slash; /tt/api/v1/schema lists them."}, status=404
    )
