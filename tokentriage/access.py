"""What a token or a signed-in user may see and do. The pages, the admin and the API all ask here."""

from dataclasses import dataclass
from typing import Any, TypeVar

from django.core.exceptions import PermissionDenied
from django.db.models import Q, QuerySet
from django.utils import timezone

from cache_app.models import Project, ProxyKey, Rule, StoredEntry
from tokentriage.models import ApiToken, Membership, Role

Rows = TypeVar("Rows", bound=QuerySet)

ADMINS = frozenset({Role.ADMIN})
SEE_DOLLARS = frozenset({Role.ADMIN, Role.FINANCE})
SEE_TEXT = frozenset({Role.ADMIN, Role.REVIEWER})
EVERYONE = frozenset(Role)


@dataclass(frozen=True)
class Access:
    name: str
    role: Role
    project_ids: tuple[int, ...] | None = None
    """None for every project."""

    @classmethod
    def of_token(cls, token: ApiToken) -> "Access":
        return cls(f"token {token}", Role(token.role), (token.project_id,) if token.project_id else None)

    @classmethod
    def of_user(cls, user: Any) -> "Access | None":
        if not user.is_active:
            return None
        if user.is_superuser:
            return cls(user.username, Role.ADMIN)
        membership = Membership.objects.filter(user=user).first()
        if not membership:
            return None
        projects = None if membership.all_projects else tuple(membership.projects.values_list("id", flat=True))
        return cls(user.username, Role(membership.role), projects)

    @property
    def is_unlimited(self) -> bool:
        return self.project_ids is None

    def allows(self, roles: frozenset[Role], *, unlimited: bool = False) -> bool:
        """`unlimited` is for what all projects share, such as upstreams and prices."""
        return self.role in roles and (self.is_unlimited or not unlimited)

    def covers(self, project_id: int | None) -> bool:
        return self.project_ids is None or project_id in self.project_ids

    def limit(self, rows: Rows, field: str = "project_id") -> Rows:
        return rows if self.project_ids is None else rows.filter(**{f"{field}__in": self.project_ids})

    def projects(self) -> QuerySet[Project]:
        return self.limit(Project.objects.all(), "id")

    def keys(self) -> QuerySet[ProxyKey]:
        return self.limit(ProxyKey.objects.select_related("project"))

    def live(self, entries: QuerySet[StoredEntry]) -> QuerySet[StoredEntry]:
        """Those of the entries that it covers and that have not expired. A reply is loaded only when it is read."""
        return self.limit(entries).filter(expires_at__gt=timezone.now()).defer("packed")

    def rules(self) -> QuerySet[Rule]:
        """With the rules for all projects, which a limited administrator sees and cannot change."""
        rules = Rule.objects.select_related("project", "key")
        if self.project_ids is None:
            return rules
        ours = Q(project_id__in=self.project_ids) | Q(key__project_id__in=self.project_ids)
        return rules.filter(ours | Q(project=None, key=None))


def needs_all_projects(shared: str, *, write: bool) -> bool:
    """`shared` is "writes" where a change affects every project, and "all" where reading shows them too."""
    return shared == "all" or (write and shared == "writes")


def requirement(roles: frozenset[Role], *, unlimited: bool) -> str:
    return f"This needs the role {' or '.join(sorted(roles))}{', for all projects' * unlimited}."


def access_of(request: Any) -> Access | None:
    """Worked out once for each request."""
    if isinstance(token_access := getattr(request, "auth", None), Access):
        return token_access
    if not hasattr(request, "_access"):
        request._access = Access.of_user(request.user)
    access: Access | None = request._access
    return access


def granted(request: Any) -> Access:
    """For code behind a permission check."""
    access = access_of(request)
    if access is None:
        raise PermissionDenied
    return access
