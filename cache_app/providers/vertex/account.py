"""Addresses a call to Vertex, and signs it with an API key or with a token from google-auth."""

import ipaddress
import re
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import msgspec
from yarl import URL

from cache_app.providers.provider import Account, Secret
from pricing_app.core.usage import REGIONAL

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_GLOBAL_HOST = "://aiplatform.googleapis.com"
_LOCATION_IN_HOST = re.compile(r"://(?:([a-z0-9-]+)-aiplatform\.|aiplatform\.([a-z]+)\.rep\.)")
_LOCATION_IN_PATH = re.compile(r"/locations/([^/]+)/")
_TOKEN_SECONDS = 10
_SERVICE_ACCOUNT_FIELDS = ("client_email", "private_key", "token_uri", "project_id")


def is_service_account(credential: str) -> bool:
    return credential.startswith("{")


def service_account_problem(credential: str) -> str:
    try:
        fields = msgspec.json.decode(credential, type=dict[str, Any])
    except ValueError:
        return "This is not valid JSON. Paste the whole of the service account's key file."
    if missing := [name for name in _SERVICE_ACCOUNT_FIELDS if not fields.get(name)]:
        return f"A service account's key file has {', '.join(missing)}, and this does not."
    return ""


def may_get_the_machines_token(base_url: str) -> bool:
    host = URL(base_url).host or ""
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.endswith(".googleapis.com")


class VertexAccount(Account):
    _google: Any = None
    """google-auth's credentials, once they are loaded."""
    _project = ""

    @cached_property
    def _needs_token(self) -> bool:
        return self.secret is Secret.MACHINE or (self.secret is Secret.STORED and is_service_account(self.credential))

    @property
    def is_ready(self) -> bool:
        return not self._needs_token or bool(self._google and self._google.valid)

    def prepare(self) -> None:
        import google.auth
        from google.auth.transport.requests import Request
        from google.oauth2.service_account import Credentials

        if not self._google and self.secret is Secret.MACHINE:
            self._google, project = google.auth.default(_SCOPES)
            self._project = project or ""
        elif not self._google:
            self._google = Credentials.from_service_account_info(msgspec.json.decode(self.credential), scopes=_SCOPES)
            self._project = self._google.project_id
        self._google.refresh(partial(Request(), timeout=_TOKEN_SECONDS))

    def url(self, path: str) -> str:
        base_url, location = self.base_url.rstrip("/"), self._location(path)
        # Only an API key says which project it belongs to.
        if self._needs_token and "/projects/" not in path and ":" in path:
            path = path.replace("/publishers/", f"/projects/{self._project}/locations/{location}/publishers/", 1)
        # A location has a host of its own, which the SDK would have chosen.
        if base_url.endswith(_GLOBAL_HOST) and location != "global" and re.fullmatch("[a-z0-9-]+", location):
            host = f"aiplatform.{location}.rep" if location in ("us", "eu") else f"{location}-aiplatform"
            base_url = base_url.replace("://aiplatform", f"://{host}")
        return base_url + path

    def modifiers(self, path: str) -> tuple[str, ...]:
        return () if self._location(path) == "global" else (REGIONAL,)

    def _location(self, path: str) -> str:
        if named := _LOCATION_IN_PATH.search(path):
            return named[1]
        hosted = _LOCATION_IN_HOST.search(self.base_url)
        return (hosted[1] or hosted[2]) if hosted else self.region or "global"

    def sign(self, method: str, url: URL, headers: dict[str, str], body: bytes) -> dict[str, str]:
        if not self._needs_token:
            return super().sign(method, url, headers, body)
        signed: dict[str, str] = {}
        self._google.apply(signed)
        return signed

    def _key_headers(self, url: URL) -> dict[str, str]:
        """Tells an API key from an access token by its first letters, or else by which the path is for."""
        is_key = self.credential.startswith(("AIza", "AQ.")) or "/projects/" not in url.raw_path
        return (
            {"x-goog-api-key": self.credential} if is_key and not self.credential.startswith("ya29.") else self._bearer
        )
