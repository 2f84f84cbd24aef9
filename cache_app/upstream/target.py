"""An upstream as a worker holds it."""

import hashlib
import re
import urllib.request
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from yarl import URL

from cache_app.providers import PROVIDERS
from cache_app.providers.dialect import Api
from cache_app.providers.provider import Account, Secret
from cache_app.upstream.addresses import modifiers_at
from pricing_app.core.usage import REGION, Tariff

_DATA_ZONE = re.compile(r"(us|eu)/(.+)")


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    api: Api
    provider: str
    base_url: str
    credential: str = field(repr=False)
    ask_stream_usage: bool = True
    problem: str = ""
    """Why it cannot be called, and what to do."""
    id: int | None = None
    region: str = ""
    uses_machine_identity: bool = False
    models: dict[str, str] = field(default_factory=dict)
    """What each deployment, alias or ARN really is."""
    fallbacks: tuple[str, ...] = ()

    @cached_property
    def identity(self) -> str:
        """Its part of a cache key. Another address or account may answer differently, and has other stored state."""
        return hashlib.sha256(f"{self.name}\n{self.base_url}\n{self.credential}".encode()).hexdigest()

    @cached_property
    def account(self) -> Account:
        secret = Secret.MACHINE if self.uses_machine_identity else Secret.STORED
        return _lasting_account(self.api, self._plain_base_url, self.credential, secret, self.provider, self.region)

    def callers_account(self, credential: str, secret: Secret) -> Account:
        return PROVIDERS[self.api].account(self._plain_base_url, credential, secret, self.provider, self.region)

    @cached_property
    def forward_proxy(self) -> str | None:
        # aiohttp's own `trust_env` would read the environment in a thread for every call.
        url = URL(self.base_url)
        return None if urllib.request.proxy_bypass(url.host or "") else urllib.request.getproxies().get(url.scheme)

    def tariff(self, model: str, path: str = "", served_model: str = "") -> Tariff:
        """The tariff of a call to this path, before its reply says more."""
        meant, modifiers = self.models.get(model, model), self._modifiers
        if further := self.account.modifiers(path):
            modifiers = tuple(dict.fromkeys((*further, *modifiers)))
        # No reply says that a deployment is in one of Azure's data zones, which cost more.
        if meant is not model and self.provider.startswith("azure") and (zoned := _DATA_ZONE.fullmatch(meant)):
            meant, modifiers = zoned[2], (*modifiers, REGION + zoned[1])
        return Tariff(self.name, self.provider, served_model or meant, model, modifiers=modifiers)

    @cached_property
    def _modifiers(self) -> tuple[str, ...]:
        return modifiers_at(self.base_url)

    @cached_property
    def _plain_base_url(self) -> str:
        return str(URL(self.base_url))


@lru_cache(maxsize=1024)
def _lasting_account(api: Api, base_url: str, credential: str, secret: Secret, provider: str, region: str) -> Account:
    """One for as long as its settings last, so that a reload of the configuration does not fetch its token again."""
    return PROVIDERS[api].account(base_url, credential, secret, provider, region)


def url_of(account: Account, escaped_path: str, query: str = "") -> URL:
    url = account.url(escaped_path)
    return URL(f"{url}?{query}", encoded=True) if query else _parsed(url)


@lru_cache(maxsize=1024)
def _parsed(url: str) -> URL:
    return URL(url, encoded=True)
