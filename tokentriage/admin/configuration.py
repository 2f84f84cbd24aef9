"""Projects, proxy keys and upstreams."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import JSONField, QuerySet
from django.http import HttpRequest, HttpResponse

from cache_app.models import Project, ProxyKey, Upstream
from cache_app.models.access import LIMIT_FIELDS
from cache_app.models.upstreams import OTHER_CREDENTIALS
from pricing_app.snapshots import snapshot_store
from tokentriage.actions import credentials
from tokentriage.admin.base import CredentialAdmin, ProjectFilter, RoleAdmin
from tokentriage.auth.access import EVERYONE, granted


class LimitsForm(forms.ModelForm):
    # A checkbox that is left out of a request reads as unticked, which would stop enforcing the budget.
    budget_enforce = forms.NullBooleanField(
        label="When the budget is spent",
        initial=True,
        widget=forms.Select(choices=[(True, "Refuse calls"), (False, "Only raise alerts")]),
    )

    def clean_budget_enforce(self) -> bool:
        given = self.cleaned_data["budget_enforce"]
        return bool(self.instance.budget_enforce if given is None else given)


@admin.register(Project)
class ProjectAdmin(RoleAdmin):
    form = LimitsForm
    readers = EVERYONE
    shared = "writes"
    project_field = "id"
    list_display = ["slug", "name", "allow_provider_state", "created_at"]
    search_fields = ["slug", "name"]
    fields = ["slug", "name", "allow_provider_state", *LIMIT_FIELDS]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        return ["slug"] if obj else []


@admin.register(ProxyKey)
class ProxyKeyAdmin(CredentialAdmin):
    form = LimitsForm
    readers = EVERYONE
    list_display = ["name", "id", "project", "prefix", "created_at", "expires_at", "revoked_at"]
    list_filter = [("project", ProjectFilter)]
    actions = ["revoke", "rotate"]

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        facts = ("prefix", "created_at", "revoked_at") if obj else ()
        return ["name", "project", "allowed_models", "allowed_upstreams", "expires_at", *LIMIT_FIELDS, *facts]

    @admin.action(description="Rotate the selected key (the old secret works for an hour)", permissions=["change"])
    def rotate(self, request: Any, selected: QuerySet[ProxyKey]) -> HttpResponse | None:
        if len(selected) != 1 or (key := selected[0]).revoked_at:
            self.message_user(request, "Select one key that is not revoked.", messages.ERROR)
            return None
        request.new_secret = credentials.rotate(key, granted(request).name, grace_seconds=3600)
        return self.response_add(request, key)


class UpstreamForm(forms.ModelForm):
    api_key = forms.CharField(
        label="API key",
        required=False,
        widget=forms.PasswordInput(attrs={"autocomplete": "new-password", "class": "vTextField"}),
        help_text=f"Stored encrypted, and never shown again. Left blank, the stored one is kept. {OTHER_CREDENTIALS}",
    )
    forget_api_key = forms.BooleanField(label="Forget the stored API key", required=False)

    def clean(self) -> Any:
        if self.cleaned_data.get("api_key") or self.cleaned_data.get("forget_api_key"):
            self.instance.format = self.cleaned_data.get("format", self.instance.format)
            self.instance.set_api_key(self.cleaned_data.get("api_key", ""))
        return super().clean()


@admin.register(Upstream)
class UpstreamAdmin(RoleAdmin):
    shared = "all"
    project_field = None
    form = UpstreamForm
    fields = [
        *("name", "format", "base_url", "api_key", "forget_api_key", "use_machine_identity", "region", "provider"),
        *("models", "fallbacks", "ask_stream_usage"),
    ]
    list_display = ["name", "format", "address", "prices_of", "has_key", "fallbacks"]
    formfield_overrides = {JSONField: {"widget": forms.Textarea(attrs={"rows": 3, "class": "vLargeTextField"})}}

    def save_model(self, request: HttpRequest, obj: Upstream, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if not snapshot_store.current().knows(provider := obj.target().provider):
            advice = f"The price list has no provider '{provider}', so calls to '{obj}' will have no price. "
            self.message_user(request, advice + "Set its provider, or import your own rates.", messages.WARNING)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and not (obj and (obj.is_built_in or obj.in_use()))

    def address(self, upstream: Upstream) -> str:
        return upstream.target().base_url

    def prices_of(self, upstream: Upstream) -> str:
        return upstream.target().provider

    @admin.display(boolean=True, description="API key")
    def has_key(self, upstream: Upstream) -> bool:
        return upstream.has_api_key
