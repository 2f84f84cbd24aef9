"""Signs a call to Bedrock: with an API key as it is, or with AWS keys through botocore."""

import re
from functools import cached_property
from typing import Any

from yarl import URL

from cache_app.providers.provider import Account, Secret
from pricing_app.core.usage import REGION

_REGION_IN_HOST = re.compile(r"\bbedrock-[a-z-]+\.([a-z]{2}(?:-[a-z]+)+-\d+)\.")


def are_aws_keys(credential: str) -> bool:
    """They are written `ACCESS_KEY_ID:SECRET`, with `:SESSION_TOKEN` if they are temporary. No API key has a colon."""
    return ":" in credential


class BedrockAccount(Account):
    _source: Any = None
    """botocore's credentials, which may renew themselves."""
    _signer: Any = None

    @cached_property
    def aws_region(self) -> str:
        return self.region or (found[1] if (found := _REGION_IN_HOST.search(self.base_url)) else "")

    @cached_property
    def needs_signature(self) -> bool:
        return self.secret is Secret.MACHINE or (self.secret is Secret.STORED and are_aws_keys(self.credential))

    @property
    def is_ready(self) -> bool:
        if not self.needs_signature:
            return True
        return bool(self._signer) and not (hasattr(self._source, "refresh_needed") and self._source.refresh_needed())

    def prepare(self) -> None:
        from botocore.auth import SigV4Auth
        from botocore.credentials import Credentials
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session

        if not self._source:
            is_machines = self.secret is Secret.MACHINE
            self._source = Session().get_credentials() if is_machines else Credentials(*self.credential.split(":", 2))
        if not self._source:
            raise NoCredentialsError
        service = "bedrock-mantle" if "://bedrock-mantle." in self.base_url else "bedrock"
        self._signer = SigV4Auth(self._source.get_frozen_credentials(), service, self.aws_region)

    def modifiers(self, path: str) -> tuple[str, ...]:
        return (REGION + self.aws_region,) if self.aws_region else ()

    def sign(self, method: str, url: URL, headers: dict[str, str], body: bytes) -> dict[str, str]:
        if not self.needs_signature:
            return super().sign(method, url, headers, body)
        from botocore.awsrequest import AWSRequest

        # A proxy on the way may change any other header.
        covered = {name: value for name, value in headers.items() if name.startswith(("content-type", "x-amz"))}
        self._signer.add_auth(request := AWSRequest(method, str(url), covered, body))
        return {name.lower(): value for name, value in request.headers.items()}
