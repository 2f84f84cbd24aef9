"""Streamed files, under the same filters as the figures."""

from collections.abc import Iterator
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.views import APIView

from evidence_app.exports.csv_rows import as_csv
from evidence_app.exports.focus import as_focus
from evidence_app.exports.json_rows import as_json_lines
from evidence_app.models import Row
from tokentriage.auth.access import SEE_DOLLARS, granted
from tokentriage.serializers.filters import Filters, RowFilters

CSV, JSON_LINES = "text/csv", "application/x-ndjson"


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


class Download(APIView):
    readers = SEE_DOLLARS

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)  # Errors are JSON whatever was asked for.


def _file(content: Iterator[bytes], media_type: str, name: str) -> StreamingHttpResponse:
    return StreamingHttpResponse(content, content_type=f"{media_type}; charset=utf-8", headers=attachment(name))


def _rows(request: Request) -> QuerySet[Row]:
    return RowFilters.read(request.query_params, granted(request)).listing().all()


class RequestsCsv(Download):
    """One line for each row. Each figure has a column of its own, with its basis beside it."""

    @extend_schema(parameters=[RowFilters], responses={(200, CSV): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        return _file(as_csv(_rows(request)), CSV, "requests.csv")


class RequestsJsonLines(Download):
    """One line for each row, as `requests` gives it."""

    @extend_schema(parameters=[RowFilters], responses={(200, JSON_LINES): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        return _file(as_json_lines(_rows(request)), JSON_LINES, "requests.jsonl")


class Focus(Download):
    """Spend alone, as FOCUS 1.2."""

    @extend_schema(parameters=[Filters], responses={(200, CSV): OpenApiTypes.STR})
    def get(self, request: Request) -> StreamingHttpResponse:
        filters = Filters.read(request.query_params, granted(request))
        return _file(as_focus(filters.selection, filters.zone), CSV, "focus.csv")
