"""What a provider's endpoints share: their paths, how an account is addressed and signed for, and their errors."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from yarl import URL

from cache_app.providers.cacheability import Cacheability
from cache_app.providers.dialect import Api, Dialect
from cache_app.providers.errors import ProxyError
from cache_app.providers.framing import Splitter
from cache_app.providers.request_body import is_name

_PLACEHOLDERS = {
    "{model}": r"(?P<model>[\w.@-]+)",
    "{model_path}": r"(?P<model>[\w.@:%+=~/-]+)",
    "{id}": r"(?P<id>\w[\w=-]*)",
    "{item}": r"\w[\w=-]*",
    "{segment}": r"[\w%][\w.:%-]*",
}
_STREAMS = re.compile(r"(:stream\w+|-stream)$")


class Endpoint(NamedTuple):
    """What a method and a path name."""

    dialect: Dialect
    model: str = ""
    object_id: str = ""
    streams: bool = False
    """The path itself asks for a stream."""


class Secret(Enum):
    """Whose credential an account has."""

    STORED = auto()
    MACHINE = auto()
    """The cloud's SDK finds it."""
    CALLERS_KEY = auto()
    CALLERS_TOKEN = auto()
    """The caller's own, sent as a bearer token."""


@dataclass(eq=False)
class Account:
    """An upstream's address and credential. A provider's subclass says how a call to it is addressed and signed."""

    base_url: str
    credential: str = field(repr=False)
    secret: Secret = Secret.STORED
    provider: str = ""
    region: str = ""

    @property
    def is_ready(self) -> bool:
        return True

    def prepare(self) -> None:
        """Makes it ready, as by fetching a token. It may block."""

    def url(self, path: str) -> str:
        """`path` is as the caller escaped it."""
        return self.base_url.rstrip("/") + path

    def modifiers(self, path: str) -> tuple[str, ...]:
        """What the account or the path adds to a call's tariff, besides what the host does."""
        return ()

    def takes_stream_options(self, path: str, query: str) -> bool:
        return True

    def sign(self, method: str, url: URL, headers: dict[str, str], body: bytes) -> dict[str, str]:
        """The headers that authenticate a call."""
        if not self.credential:
            return {}
        return self._bearer if self.secret is Secret.CALLERS_TOKEN else self._key_headers(url)

    @property
    def _bearer(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.credential}"}

    def _key_headers(self, url: URL) -> dict[str, str]:
        return self._bearer


class Provider(ABC):
    api: Api
    label: str
    price_provider = ""
    """Whose list prices apply, where neither the upstream nor its host says."""
    routes: dict[str, Dialect]
    """By method and path. A path is a regular expression, with the placeholders above."""
    account: type[Account] = Account
    has_machine_identity = False
    openai_paths: str | None = "/v1"
    """Where it serves OpenAI's format, in which the product makes its own calls."""
    models_path = "/v1/models"
    """Where a credential can be tried at no cost. Empty if it has no such place."""
    account_headers: tuple[bytes, ...] = ()
    """These choose a part of an account, so only a caller with its own provider key may send them."""
    answer_headers: tuple[bytes, ...] = ()
    """The starts of request headers that change the answer. They are forwarded, and are part of the key."""
    replayed_headers: tuple[bytes, ...] = ()
    """The reply's headers that an entry keeps."""
    request_id_header = b"x-request-id"

    def match(self, method: str, escaped_path: str) -> Endpoint | None:
        for pattern, dialect in self._patterns:
            if found := pattern.fullmatch(f"{method} {escaped_path}"):
                named = found.groupdict()
                model = unquote(named.get("model") or "")
                # The upstream might resolve such a segment, and so reach another endpoint than this one.
                if not {".", ".."}.isdisjoint(re.split(r"[/\\]", unquote(escaped_path))) or (
                    model and not is_name(model)
                ):
                    return None
                return Endpoint(dialect, model, named.get("id") or "", bool(_STREAMS.search(escaped_path)))
        return None

    @cached_property
    def _patterns(self) -> list[tuple[re.Pattern[str], Dialect]]:
        def expanded(route: str) -> str:
            return re.sub(r"\{[a-z_]+\}", lambda name: _PLACEHOLDERS[name[0]], route)

        return [(re.compile(expanded(route), re.ASCII), dialect) for route, dialect in self.routes.items()]

    def check_headers(self, headers: dict[bytes, bytes], cacheability: Cacheability) -> None:  # noqa: B027
        """Notes what the request's `answer_headers` depend on."""

    def credential_problem(self, credential: str) -> str | None:
        """What is wrong with a credential of the provider's own kind. None if it is to be checked as an API key."""
        return None

    def set_up_problem(self, account: Account) -> tuple[str, str] | None:
        """The field of an upstream that does not fit the others, and why."""
        return None

    @abstractmethod
    def error_body(self, error: ProxyError, request_id: str | None = None) -> bytes: ...

    def error_headers(self, error: ProxyError) -> list[tuple[bytes, bytes]]:
        return []

    def error_event(self, error: ProxyError, dialect: Dialect, splitter: Splitter) -> bytes | None:
        """The error as the last event of a stream whose status has already gone out."""
        return splitter.error_event(self.error_body(error))


def mounted(prefix: str, routes: dict[str, Dialect]) -> dict[str, Dialect]:
    """The routes with another start in place of `/v1`."""
    return {route.replace(" /v1/", f" {prefix}/"): dialect for route, dialect in routes.items() if " /v1/" in route}
