"""Price snapshots, what changing them did, and what has no price."""

from itertools import islice
from typing import Any

import msgspec
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from evidence_app.models import Repricing
from evidence_app.repricing import activation, previews
from evidence_app.repricing.unpriced import unpriced_models
from pricing_app.core.cards import Card
from pricing_app.core.money import json_number
from pricing_app.importers import PriceFileError
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.comparison import CardChange, flat_rates
from pricing_app.snapshots.snapshot_import import ImplausibleRatesError
from tokentriage.actions import prices
from tokentriage.actions.errors import Conflict
from tokentriage.api.formats import JsonParser
from tokentriage.auth.access import SEE_DOLLARS, granted
from tokentriage.serializers.base import MAX_ID, Strict
from tokentriage.serializers.filters import Filters
from tokentriage.serializers.prices import RateLookup


class _Prices(APIView):
    readers = writers = SEE_DOLLARS
    shared = "writes"


class SnapshotSerializer(serializers.ModelSerializer):
    current = serializers.SerializerMethodField()

    class Meta:
        model = Snapshot
        exclude = ["cards"]

    def get_current(self, snapshot: Snapshot) -> bool:
        return snapshot_store.is_current(snapshot)


class ImportedSnapshotSerializer(SnapshotSerializer):
    warnings = serializers.SerializerMethodField()

    def get_warnings(self, snapshot: Snapshot) -> list[str]:
        return list(self.context["warnings"])


class RepricingSerializer(serializers.ModelSerializer):
    state = serializers.CharField(help_text="repricing, then explaining (the snapshot is current), then done.")
    explanation = serializers.SerializerMethodField()

    class Meta:
        model = Repricing
        fields = "__all__"

    @extend_schema_field({"type": "object", "nullable": True})
    def get_explanation(self, requested: Repricing) -> msgspec.Raw | None:
        return msgspec.Raw(bytes(requested.explanation)) if requested.explanation else None


class ImportOptions(Strict):
    confirm = serializers.BooleanField(default=False, help_text="Import rates that look implausible.")
    replace_own = serializers.BooleanField(default=False, help_text="Drop own rates that this file does not have.")
    activate = serializers.BooleanField(default=True)
    dry_run = serializers.BooleanField(default=False, help_text="Only say what would change.")


class RateSearch(Strict):
    search = serializers.CharField(default="", allow_blank=True, help_text="Part of a provider's or model's name.")
    limit = serializers.IntegerField(default=10_000, min_value=1, max_value=100_000)


class Comparison(Filters):
    against = serializers.IntegerField(
        required=False,
        min_value=1,
        max_value=MAX_ID,
        help_text="A snapshot's id. By default, the current or previous one.",
    )


def _card_json(card: Card, basis: str) -> dict[str, Any]:
    origin = {"own_rate": card.own, "carried_from": card.carried_from or None, "basis": basis}
    terms = {"effective_from": card.effective_from, "effective_to": card.effective_to}
    return {
        "provider": card.provider,
        "model": card.model,
        "discount_percent": json_number(card.discount_percent),
        **terms,
        **origin,
    }


def _rates_json(card: Card, basis: str) -> dict[str, Any]:
    rates = [{"rate": rate, unit: json_number(value)} for (rate, unit), value in flat_rates(card).items()]
    return _card_json(card, basis) | {"rates": rates}


def _change_json(change: CardChange, basis: str) -> dict[str, Any]:
    rates = [vars(one) | {"before": json_number(one.before), "after": json_number(one.after)} for one in change.rates]
    return _card_json(change.card, basis) | {"change": change.change, "rates": rates}


class Snapshots(viewsets.ReadOnlyModelViewSet, _Prices):
    serializer_class = SnapshotSerializer
    queryset = Snapshot.objects.defer("cards")
    parser_classes = [JsonParser, MultiPartParser]
    lookup_value_regex = r"[0-9]{1,18}"

    @extend_schema(
        parameters=[ImportOptions],
        request={"application/json": OpenApiTypes.OBJECT, "text/csv": OpenApiTypes.STR},
        responses={200: OpenApiTypes.OBJECT, 201: ImportedSnapshotSerializer},
    )
    def create(self, request: Request) -> Response:
        """Imports a LiteLLM price list or a CSV of own rates, sent as the body or as the form field `file`."""
        options = ImportOptions.parse(request.query_params)
        by, file_name = granted(request).name, ""
        if not request.content_type.startswith("multipart/"):
            content = request.body
        elif upload := request.FILES.get("file"):
            content, file_name = upload.read(), str(upload.name)
        else:
            content = b""
        asked = {"confirmed": options["confirm"], "replace_own": options["replace_own"]}
        try:
            draft = prices.read_prices(content, **asked)
        except ImplausibleRatesError as error:
            raise Conflict(f"{error}\nNothing was imported. If they are right, add ?confirm=true.") from error
        except PriceFileError as error:
            raise serializers.ValidationError({"detail": str(error)}) from error
        warnings = prices.unmatched_providers(draft.given)
        if options["dry_run"]:
            changed, effect = prices.preview(draft.current, draft.prices)
            results = [_change_json(change, f"{draft.current.name} to {draft.prices.name}") for change in changed]
            return Response({"results": results, "last_30_days": effect, "warnings": warnings})
        snapshot = prices.import_prices(draft, file_name, by, **asked)
        snapshot = self._activate(snapshot) if options["activate"] else snapshot
        return Response(ImportedSnapshotSerializer(snapshot, context={"warnings": warnings}).data, status=201)

    @extend_schema(parameters=[RateSearch], responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def rates(self, request: Request, pk: str) -> Response:
        options, price_list = RateSearch.parse(request.query_params), snapshot_store.load(self.get_object().pk)
        results = [
            _rates_json(card, price_list.name)
            for card in islice(price_list.search(options["search"]), options["limit"])
        ]
        return Response({"results": results, "next": None})

    @extend_schema(parameters=[Comparison], responses=OpenApiTypes.OBJECT)
    @action(detail=True)
    def compare(self, request: Request, pk: str) -> Response:
        """The rates that differ, and what the selected traffic's savings come to under each snapshot."""
        filters = Comparison.read(request.query_params, granted(request))
        after = snapshot_store.load(self.get_object().pk)
        before = prices.baseline(after, filters.validated_data.get("against"))
        results = [
            _change_json(change, f"{before.name} to {after.name}") for change in prices.rate_changes(before, after)
        ]
        effect = activation.effect(filters.selection, before, after)
        return Response(
            {"before": before.name, "after": after.name, "effect": effect, "results": results, "next": None}
        )

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def activate(self, request: Request, pk: str) -> Response:
        return Response(self.get_serializer(self._activate(self.get_object())).data)

    @extend_schema(request=None)
    @action(detail=False, methods=["post"])
    def rollback(self, request: Request) -> Response:
        """Activates the snapshot that was current before this one."""
        if not (snapshot := activation.previous_snapshot()):
            raise Conflict("There is no earlier snapshot to go back to.")
        return Response(self.get_serializer(prices.activate(snapshot, granted(request).name, is_rollback=True)).data)

    def _activate(self, snapshot: Snapshot) -> Snapshot:
        return prices.activate(snapshot, granted(self.request).name)


class Repricings(viewsets.ReadOnlyModelViewSet, _Prices):
    """Each activation, with what it did to all projects' savings."""

    shared = "all"
    serializer_class = RepricingSerializer
    queryset = Repricing.objects.all()
    lookup_value_regex = r"[0-9]{1,18}"


class RatesInForce(_Prices):
    """The rates that a call would get, with contracts applied."""

    @extend_schema(parameters=[RateLookup], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        asked = RateLookup.parse(request.query_params)
        if not (card := prices.rates_in_force(asked["upstream"], asked["model"], asked["on"])):
            raise NotFound(f"This model has no price at {asked['upstream']} on {asked['on']}.")
        return Response(_rates_json(card, f"in force on {asked['on']} @ {snapshot_store.current().name}"))


class UnpricedModels(_Prices):
    """The models whose rows or hits have no price."""

    @extend_schema(parameters=[Filters], responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> Response:
        selection = Filters.read(request.query_params, granted(request)).selection
        return Response({"results": unpriced_models(selection), "next": None})


class BackfillRequest(Strict):
    model = serializers.CharField(required=False, max_length=256)
    dry_run = serializers.BooleanField(default=False, help_text="Only say what would be added to spend.")


class Backfill(_Prices):
    """Queues the pricing, under the current snapshot, of rows that had no price."""

    @extend_schema(request=BackfillRequest, responses={200: OpenApiTypes.OBJECT, 202: None})
    def post(self, request: Request) -> Response:
        asked = BackfillRequest.parse(request.data)
        if asked["dry_run"]:
            return Response(previews.of_backfill(asked.get("model")))
        prices.backfill(asked.get("model"), granted(request).name)
        return Response(status=202)
