"""Projects and their proxy keys, with the limits of each."""

from typing import Any

from django.db.models import QuerySet
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from cache_app.models import Project, ProxyKey
from evidence_app.core.figures import Figure
from tokentriage.actions import credentials
from tokentriage.actions.budgets import BUDGET_BASIS
from tokentriage.actions.errors import Conflict
from tokentriage.api.editable import ConfigurationViewSet, ModelInput
from tokentriage.auth.access import granted
from tokentriage.serializers.base import ProjectField, Strict


class BudgetSerializer(Strict):
    usd = serializers.DecimalField(
        max_digits=None, decimal_places=9, min_value=0, max_value=9_000_000, coerce_to_string=False
    )
    period = serializers.ChoiceField(["day", "month"], default="month")
    enforce = serializers.BooleanField(default=True, help_text="If false, it only raises alerts.")
    basis = serializers.CharField(read_only=True)

    def to_representation(self, owner: Any) -> Any:
        if owner.budget_usd is None:
            return None
        terms = {"period": owner.budget_period or "month", "enforce": owner.budget_enforce}
        return Figure(usd=owner.budget_usd, basis=BUDGET_BASIS).as_json() | terms

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if data is None:
            return {"budget_usd": None, "budget_enforce": True}  # Or the next budget would only alert, unasked.
        given = super().run_validation(data)
        return {f"budget_{name}": value for name, value in given.items()}


class LimitedInput(ModelInput):
    made_from = {"budget": "budget_usd"}

    budget = BudgetSerializer(source="*", required=False, allow_null=True)


_DATES = ("expires_at", "created_at", "revoked_at")
_LIMITS = ("budget", "requests_per_minute", "tokens_per_minute")


class ProjectSerializer(LimitedInput):
    fixed_fields = ("slug",)

    class Meta:
        model = Project
        fields = ["id", "slug", "name", "allow_provider_state", *_LIMITS, "created_at"]


class Projects(ConfigurationViewSet):
    shared = "writes"
    serializer_class = ProjectSerializer
    queryset = Project.objects.none()
    lookup_field = "slug"
    lookup_value_regex = r"[-\w]+"

    def get_queryset(self) -> QuerySet[Project]:
        return granted(self.request).projects()


class KeySerializer(LimitedInput):
    fixed_fields = ("project",)

    project = ProjectField()

    class Meta:
        model = ProxyKey
        fields = ["id", "project", "name", "prefix", "allowed_models", "allowed_upstreams", *_LIMITS, *_DATES]


class NewKeySerializer(KeySerializer):
    key = serializers.CharField(read_only=True, help_text="Shown only here.")

    class Meta(KeySerializer.Meta):
        fields = [*KeySerializer.Meta.fields, "key"]

    def create(self, validated_data: dict[str, Any]) -> Any:
        self.draft.key = self.draft.issue()
        return self.draft


class Rotation(Strict):
    grace_seconds = serializers.IntegerField(
        default=0, min_value=0, max_value=30 * 86400, help_text="How long the old secret goes on working."
    )


class Keys(ConfigurationViewSet):
    queryset = ProxyKey.objects.none()

    def get_queryset(self) -> QuerySet[ProxyKey]:
        keys = granted(self.request).keys()
        slug = self.request.query_params.get("project")
        return keys.filter(project__slug=serializers.CharField().run_validation(slug)) if slug else keys

    def get_serializer_class(self) -> type[KeySerializer]:
        return NewKeySerializer if self.action == "create" else KeySerializer

    @extend_schema(request=Rotation, responses=NewKeySerializer)
    @action(detail=True, methods=["post"])
    def rotate(self, request: Request, pk: str) -> Response:
        """Gives the key a new secret. Its entries, rows and limits stay."""
        key: Any = self.get_object()
        if key.revoked_at:
            raise Conflict("A revoked key cannot be rotated. Create a new one.")
        key.key = credentials.rotate(key, granted(request).name, **Rotation.parse(request.data))
        return Response(NewKeySerializer(key, context={"request": request}).data)

    def destroy(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        """Revokes the key. It stays in the list, because rows name it."""
        credentials.revoke(self.get_object(), granted(request).name)
        return Response(status=204)
