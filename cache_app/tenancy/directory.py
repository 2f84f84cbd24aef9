"""Keys, rules and upstreams as a worker holds them in memory, so that no request waits for the ORM."""

from functools import lru_cache

from cache_app.models import Rule, Upstream
from cache_app.rules.policy import DEFAULTS, Policy
from cache_app.tenancy.callers import Caller, Keyring
from cache_app.upstream.target import Target


class Directory:
    def __init__(self, callers: dict[str, Caller], policies: list[Policy], targets: dict[str, Target]) -> None:
        self.callers = callers
        """By the digest of their key."""
        self.policies = policies
        self.targets = targets
        self.policy_for = lru_cache(maxsize=2**14)(self._policy_for)
        self._policies_of = lru_cache(maxsize=None)(self._covering_key)

    @classmethod
    def load(cls, keyring: Keyring) -> "Directory":
        return cls(
            keyring.read(),
            [rule.policy() for rule in Rule.objects.all()],
            {upstream.name: upstream.target() for upstream in Upstream.objects.all()},
        )

    def _covering_key(self, project_id: int, key_id: int) -> list[Policy]:
        return [policy for policy in self.policies if policy.covers_key(project_id, key_id)]

    def _policy_for(self, project_id: int, key_id: int, model: str, tags: tuple[str, ...]) -> Policy:
        policies = self._policies_of(project_id, key_id)
        return next((policy for policy in policies if policy.covers_request(model, tags)), DEFAULTS)
