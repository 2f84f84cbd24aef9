"""Users with their roles, and API tokens."""

from typing import Any

from django.contrib import admin
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, User
from django.http import HttpRequest

from tokentriage import audit
from tokentriage.access import SEE_DOLLARS, Access, granted
from tokentriage.admin.base import CredentialAdmin, RecordAdmin, RoleAdmin
from tokentriage.models import ApiToken, AuditEvent, Membership

admin.site.unregister([User, Group])


class MembershipInline(admin.StackedInline):
    model = Membership
    can_delete = False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return True  # The user's own page has already checked.

    has_add_permission = has_change_permission = has_view_permission


@admin.register(User)
class PersonAdmin(RoleAdmin, UserAdmin):
    shared = "all"
    project_field = None
    inlines = [MembershipInline]
    list_display = ["username", "role", "is_active", "last_login"]
    list_filter = ["is_active"]
    list_select_related = ["membership"]
    fieldsets = [(None, {"fields": ["username", "password", "first_name", "last_name", "email", "is_active"]})]

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        if any(formset.has_changed() for formset in formsets) and (given := Access.of_user(form.instance)):
            audit.record(
                granted(request).name, "gave a role to", form.instance, role=given.role, projects=given.project_ids
            )

    def get_inlines(self, request: HttpRequest, obj: Any) -> Any:
        return [] if obj and obj.is_superuser else self.inlines

    def role(self, user: Any) -> str:
        return "admin" if user.is_superuser else user.membership.role if hasattr(user, "membership") else "none"


@admin.register(ApiToken)
class ApiTokenAdmin(CredentialAdmin):
    shared = "all"
    fixed_fields = ("role", "project")
    list_display = ["name", "role", "project", "prefix", "created_at", "revoked_at"]


@admin.register(AuditEvent)
class AuditEventAdmin(RecordAdmin):
    readers = SEE_DOLLARS
    list_display = ["at", "actor", "action", "kind", "subject"]
    list_filter = ["kind"]
    search_fields = ["actor", "subject"]
