"""Keys, rules and upstreams as a worker holds them in memory, so that no request waits for the ORM."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from cache_app.limits import Limit
from cache_app.models import Project, ProxyKey, Rule, Upstream
from cache_app.policy import DEFAULTS, Policy
from cache_app.providers.upstream import Target


@dataclass(frozen=True, slots=True)
class Caller:
    key_id: int
    project_id: int
    allow_provider_state: bool
    expires_at: float = math.inf
    allowed_models: tuple[str, ...] = ()
    limits: tuple[Limit, ...] = ()


class Directory:
    def __init__(self, callers: dict[str, Caller], policies: list[Policy], targets: dict[str, Target]) -> None:
        self.callers = callers
        """By the digest of their key."""
        self.policies = policies
        self.targets = targets
        self.limits = {limit for caller in callers.values() for limit in caller.limits}
        self.policy_for = lru_cache(maxsize=2**14)(self._policy_for)
        self._policies_of = lru_cache(maxsize=None)(self._covering_key)

    @classmethod
    def load(cls) -> "Directory":
        return cls(
            dict(_callers()),
            [rule.policy() for rule in Rule.objects.all()],
            {upstream.name: upstream.target() for upstream in Upstream.objects.all()},
        )

    def _covering_key(self, project_id: int, key_id: int) -> list[Policy]:
        return [policy for policy in self.policies if policy.covers_key(project_id, key_id)]

    def _policy_for(self, project_id: int, key_id: int, model: str, tags: tuple[str, ...]) -> Policy:
        policies = self._policies_of(project_id, key_id)
        return next((policy for policy in policies if policy.covers_request(model, tags)), DEFAULTS)


def _callers() -> Iterator[tuple[str, Caller]]:
    keys = list(ProxyKey.objects.filter(revoked_at=None).defer("name", "prefix", "created_at"))
    projects = {project.pk: (project.allow_provider_state, project.limits()) for project in Project.objects.all()}
    for key in keys:
        allow_provider_state, project_limits = projects[key.project_id]
        expires_at = key.expires_at.timestamp() if key.expires_at else math.inf
        limits = key.limits() + project_limits
        caller = Caller(key.pk, key.project_id, allow_provider_state, expires_at, tuple(key.allowed_models), limits)
        yield key.digest, caller
        if key.previous_expires_at:
            yield key.previous_digest, replace(caller, expires_at=min(expires_at, key.previous_expires_at.timestamp()))
