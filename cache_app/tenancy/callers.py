"""Whom each proxy key stands for, and what that caller may do."""

import math
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from django.db import connection

from cache_app.limits.limit import Limit
from cache_app.models import Project, ProxyKey

# `xmin` is the transaction that last wrote a row.
_VERSIONS = """
    SELECT k.id, k.xmin || ' ' || p.xmin
    FROM cache_app_proxykey k JOIN cache_app_project p ON p.id = k.project_id
    WHERE k.revoked_at IS NULL
"""


@dataclass(frozen=True, slots=True)
class Caller:
    key_id: int
    project_id: int
    allow_provider_state: bool
    expires_at: float = math.inf
    allowed_models: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()
    allowed_upstreams: tuple[str, ...] = ()

    def may_use(self, model: str) -> bool:
        return not self.allowed_models or any(fnmatchcase(model, pattern) for pattern in self.allowed_models)

    def may_call(self, upstream: str) -> bool:
        return not self.allowed_upstreams or upstream in self.allowed_upstreams


class Keyring:
    """Loads the proxy keys. It rereads only those that have changed, since its thread competes with requests."""

    def __init__(self) -> None:
        self._versions: dict[int, str] = {}
        self._callers: dict[str, Caller] = {}

    def read(self) -> dict[str, Caller]:
        """The callers, by the digest of their key."""
        with connection.cursor() as cursor:
            cursor.execute(_VERSIONS)
            versions = dict(cursor.fetchall())
        changed = {key_id for key_id, _ in versions.items() ^ self._versions.items()}
        callers = {digest: caller for digest, caller in self._callers.items() if caller.key_id not in changed}
        keys = list(ProxyKey.objects.filter(pk__in=changed, revoked_at=None))
        projects = Project.objects.in_bulk({key.project_id for key in keys})
        for key in keys:
            callers |= _callers_of(key, projects[key.project_id])
        self._versions, self._callers = versions, callers
        return callers


def _callers_of(key: ProxyKey, project: Project) -> dict[str, Caller]:
    expires_at = key.expires_at.timestamp() if key.expires_at else math.inf
    limits = key.limits() + project.limits()
    models, upstreams = tuple(key.allowed_models), tuple(key.allowed_upstreams)
    caller = Caller(key.pk, project.pk, project.allow_provider_state, expires_at, models, limits, upstreams)
    if not key.previous_expires_at:
        return {key.digest: caller}
    in_grace = replace(caller, expires_at=min(expires_at, key.previous_expires_at.timestamp()))
    return {key.digest: caller, key.previous_digest: in_grace}
