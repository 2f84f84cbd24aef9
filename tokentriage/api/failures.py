"""How the API reports what went wrong."""

from typing import Any

from django.core.exceptions import ValidationError as ModelValidationError
from django.db import IntegrityError, InterfaceError, OperationalError
from django.db.models import ProtectedError
from django.http import HttpRequest, JsonResponse
from rest_framework import exceptions, serializers
from rest_framework.response import Response
from rest_framework.views import exception_handler


class Conflict(exceptions.APIException):
    status_code = 409


class Unavailable(exceptions.APIException):
    status_code = 503


def explain_failure(error: Exception, context: dict[str, Any]) -> Response | None:
    if isinstance(error, ModelValidationError):
        error = exceptions.ValidationError(serializers.as_serializer_error(error))
    elif isinstance(error, ProtectedError):
        error = Conflict("It has keys or tokens, which its rows name, so it cannot be deleted. Revoke them instead.")
    elif isinstance(error, IntegrityError):
        error = Conflict("Another change got there first. Read the current state and try again.")
    elif isinstance(error, OperationalError | InterfaceError):
        error = Unavailable("Postgres cannot be reached. Try again shortly.")
    return exception_handler(error, context)


def no_such_path(request: HttpRequest) -> JsonResponse:
    return JsonResponse(
        {"detail": "No such path. Paths have no trailing slash; /tt/api/v1/schema lists them."}, status=404
    )
