"""Requests, the figures over them, and the evidence behind the figures."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from cache_app.models import Project
from evidence_app.calibration.verdicts import verdicts
from evidence_app.core.dimensions import DIMENSIONS
from evidence_app.core.periods import BEGINNING, END, Grain
from evidence_app.ledger.folding import gaps_in_filter
from evidence_app.ledger.gaps import gaps_in
from evidence_app.ledger.selection import Selection
from evidence_app.models import Row
from evidence_app.reports.breakdown import TooManyStepsError, breakdown
from evidence_app.reports.receipts import receipts_for
from evidence_app.reports.row_json import row_json
from evidence_app.reports.totals import totals_for
from evidence_app.reports.upstream_health import health_of, not_proxied
from tokentriage.actions.budgets import budget_states
from tokentriage.api.formats import Pages
from tokentriage.auth.access import EVERYONE, SEE_DOLLARS, granted
from tokentriage.serializers.filters import Filters, RowFilters


class _PagedRowFilters(RowFilters):
    cursor = serializers.CharField(required=False)
    limit = serializers.IntegerField(required=False, min_value=1)


class Requests(viewsets.GenericViewSet):
    """One row for each proxied request, newest first."""

    readers = SEE_DOLLARS
    queryset = Row.objects.none()

    def get_queryset(self) -> QuerySet[Row]:
        return granted(self.request).limit(Row.objects.all())

    @extend_schema(operation_id="requests_list", parameters=[_PagedRowFilters], responses=OpenApiTypes.OBJECT)
    def list(self, request: Request) -> Response:
        listing = _PagedRowFilters.read(request.query_params, granted(request)).listing()
        page: Any = self.paginate_queryset(Row.objects.filter(id__in=listing.newest(*Pages().wanted(request))))
        slugs = Project.slugs()
        return self.get_paginated_response([row_json(receipt, slugs) for receipt in receipts_for(page)])

    @extend_schema(responses=OpenApiTypes.OBJECT)
    def retrieve(self, request: Request, pk: str) -> Response:
        return Response(row_json(receipts_for([self.get_object()])[0], Project.slugs(), with_charges=True))


def _gaps(selection: Selection) -> list[dict[str, Any]]:
    return [*gaps_in(selection), *gaps_in_filter(selection)]


class Stats(APIView):
    """The five figures, side by side. No two kinds of saving may be added."""

    readers = SEE_DOLLARS

    @extend_schema(parameters=[Filters], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        selection = Filters.read(request.query_params, granted(request)).selection
        period = {
            "from": None if selection.start == BEGINNING else selection.start,
            "until": None if selection.end == END else selection.end,
        }
        return Response({"period": period, **totals_for(selection).as_json(), "gaps": _gaps(selection)})


class _BreakdownFilters(Filters):
    by = serializers.ChoiceField([*DIMENSIONS, *(grain.value for grain in Grain)])
    limit = serializers.IntegerField(
        default=100,
        min_value=1,
        max_value=1000,
        help_text="Of projects, keys, rules, tags or models: those that spent most.",
    )


class Breakdown(APIView):
    """The five figures by hour, day, month, project, key, model, rule or tag. Tags overlap, so they do not sum."""

    readers = SEE_DOLLARS

    @extend_schema(parameters=[_BreakdownFilters], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        filters = _BreakdownFilters.read(request.query_params, granted(request))
        by, limit = filters.validated_data["by"], filters.validated_data["limit"]
        try:
            parts = breakdown(filters.selection, by, zone=filters.zone, limit=limit)
        except TooManyStepsError as error:
            raise serializers.ValidationError({"by": [str(error)]}) from error
        results = [{by: part.value, "name": part.name} | part.totals.as_json() for part in parts.shown]
        gaps = _gaps(filters.selection)
        return Response({"results": results, "next": None, "not_shown": parts.not_shown, "gaps": gaps})


class Evidence(APIView):
    """For each rule, project and kind of hit: may its savings be claimed, and why?"""

    readers = EVERYONE

    @extend_schema(parameters=[Filters], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        selection = Filters.read(request.query_params, granted(request)).selection
        return Response({"results": list(verdicts(selection)), "next": None})


class UpstreamsHealth(APIView):
    """Each upstream's errors and latency, and who asked for a path that is not proxied."""

    readers = SEE_DOLLARS

    @extend_schema(parameters=[Filters], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        selection = Filters.read(request.query_params, granted(request)).selection
        health = health_of(selection)
        results = list(map(vars, health.upstreams))
        return Response(
            {"results": results, "next": None, "since": health.since, "not_proxied": not_proxied(selection)}
        )


class Budgets(APIView):
    """Where each key's and project's budget stands."""

    readers = SEE_DOLLARS

    @extend_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        return Response({"results": budget_states(granted(request).project_ids), "next": None})
