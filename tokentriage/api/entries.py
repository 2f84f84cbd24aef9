"""Inspects and purges cache entries."""

from dataclasses import replace
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_view, inline_serializer
from rest_framework import exceptions, serializers, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from cache_app.exact.record import EntryFilter
from cache_app.fingerprint import end_user_digest
from cache_app.models import StoredEntry
from tokentriage import purging
from tokentriage.access import granted
from tokentriage.api.configuration import KeyField, ProjectField
from tokentriage.api.formats import Strict


class EntryFilters(Strict):
    project = ProjectField(required=False)
    key = KeyField(required=False)
    tag = serializers.CharField(required=False, max_length=256)
    model = serializers.CharField(required=False, max_length=256, help_text="As requested or as served.")
    namespace = serializers.CharField(required=False, max_length=256)

    end_user = serializers.CharField(required=False, max_length=512, help_text="As the requests gave it.")

    def entry_filter(self) -> EntryFilter:
        given = self.validated_data
        return EntryFilter(
            project_id=given["project"].pk if "project" in given else None,
            key_id=given["key"].pk if "key" in given else None,
            tag=given.get("tag"),
            model=given.get("model"),
            namespace=given.get("namespace"),
            end_user=end_user_digest(given["end_user"]) if "end_user" in given else None,
        )


class PurgeRequest(EntryFilters):
    entry = serializers.UUIDField(required=False, help_text="An entry's id, which is its source request's.")
    all = serializers.BooleanField(required=False, help_text="Needed to purge with no filter.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if not any(attrs.values()):
            raise serializers.ValidationError(
                'Name a project, key, tag, model, namespace or entry, or send {"all": true}.'
            )
        return attrs


class EntrySerializer(serializers.ModelSerializer):
    project = serializers.CharField(source="project.slug")

    class Meta:
        model = StoredEntry
        exclude = ["fingerprint", "packed", "end_users"]


class EntryWithReply(EntrySerializer):
    reply = serializers.SerializerMethodField()

    def get_reply(self, stored: StoredEntry) -> str:
        return stored.entry().body.decode(errors="replace")


@extend_schema_view(list=extend_schema(parameters=[EntryFilters]))
class Entries(viewsets.ReadOnlyModelViewSet):
    queryset = StoredEntry.objects.none()

    def get_queryset(self) -> QuerySet[StoredEntry]:
        given = {name: value for name, value in self.request.query_params.items() if name not in ("cursor", "limit")}
        filters = EntryFilters(data=given, context={"request": self.request})
        filters.is_valid(raise_exception=True)
        entries = granted(self.request).limit(filters.entry_filter().entries())
        return entries.filter(expires_at__gt=timezone.now()).defer("packed").prefetch_related("project")

    def get_serializer_class(self) -> type[EntrySerializer]:
        return EntrySerializer if self.action == "list" else EntryWithReply


class PurgeView(APIView):
    """Removes the entries that match every filter given. A 200 is final; after a 503, send it again."""

    @extend_schema(request=PurgeRequest, responses=inline_serializer("Purged", {"purged": serializers.IntegerField()}))
    def post(self, request: Request) -> Response:
        access = granted(request)
        asked = PurgeRequest(data=request.data, context={"request": request})
        asked.is_valid(raise_exception=True)
        selected = asked.entry_filter()
        if entry_id := asked.validated_data.get("entry"):
            purging.catch_up()
            if not (stored := access.limit(StoredEntry.objects.filter(pk=entry_id)).only("fingerprint").first()):
                raise exceptions.NotFound("No entry has this id. It may have expired, or been replaced or purged.")
            selected = replace(selected, fingerprint=bytes(stored.fingerprint))
        filters = [selected]
        if access.project_ids is not None and selected.project_id is None:
            filters = [replace(selected, project_id=project_id) for project_id in access.project_ids]
        return Response({"purged": purging.purge_all(filters)})
