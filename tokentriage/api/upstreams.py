"""Upstreams: the providers that requests are forwarded to."""

from typing import Any

from rest_framework import serializers

from cache_app.models import Upstream
from cache_app.models.upstreams import OTHER_CREDENTIALS
from tokentriage.actions.errors import Conflict
from tokentriage.api.editable import ConfigurationViewSet, ModelInput
from tokentriage.auth.access import ADMINS


class UpstreamSerializer(ModelInput):
    api_key = serializers.CharField(
        write_only=True,
        required=False,
        allow_blank=True,
        max_length=8192,
        help_text=f"Stored encrypted, and never shown. {OTHER_CREDENTIALS}",
    )
    models = serializers.DictField(child=serializers.CharField(max_length=256), required=False)
    has_api_key = serializers.BooleanField(read_only=True)

    class Meta:
        model = Upstream
        fields = [
            *("id", "name", "format", "base_url", "provider", "region", "use_machine_identity", "models", "fallbacks"),
            *("ask_stream_usage", "api_key", "has_api_key"),
        ]

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "api_key" in attrs:
            draft = Upstream(format=attrs.get("format") or (self.instance or Upstream()).format)
            draft.set_api_key(attrs.pop("api_key"))
            attrs["encrypted_api_key"] = draft.encrypted_api_key
        return super().validate(attrs)


class Upstreams(ConfigurationViewSet):
    readers = ADMINS
    shared = "all"
    serializer_class = UpstreamSerializer
    queryset = Upstream.objects.all()

    def perform_destroy(self, instance: Upstream) -> None:
        if instance.is_built_in:
            raise Conflict("A built-in upstream cannot be deleted.")
        if in_use := instance.in_use():
            raise Conflict(in_use)
        super().perform_destroy(instance)
