"""The audit log."""

from django.db.models import QuerySet
from rest_framework import mixins, serializers, viewsets

from tokentriage.access import SEE_DOLLARS, granted
from tokentriage.models import AuditEvent


class AuditEventSerializer(serializers.ModelSerializer):
    class Meta:
        model = AuditEvent
        fields = "__all__"


class AuditLog(mixins.ListModelMixin, viewsets.GenericViewSet):
    """Who changed rules, prices, keys, labels and the rest, newest first."""

    readers = SEE_DOLLARS
    serializer_class = AuditEventSerializer
    queryset = AuditEvent.objects.none()

    def get_queryset(self) -> QuerySet[AuditEvent]:
        return granted(self.request).limit(AuditEvent.objects.all())
