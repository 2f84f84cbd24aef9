"""The providers and compatible servers that requests are forwarded to."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from cryptography.fernet import InvalidToken
from django.conf import settings
from django.contrib.postgres.fields import ArrayField
from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models as fields

from cache_app.core.secrets import KEY_PREFIX, decrypt, encrypt
from cache_app.models.access import ProxyKey
from cache_app.providers import PROVIDERS
from cache_app.providers.dialect import Api
from cache_app.providers.request_body import is_name
from cache_app.upstream.addresses import address_problem, credential_problem, provider_at
from cache_app.upstream.target import Target

BUILT_IN = (Api.OPENAI.value, Api.ANTHROPIC.value)
MAX_FALLBACKS, MAX_MAPPED_MODELS = 8, 1000
OTHER_CREDENTIALS = "Bedrock also takes ACCESS_KEY_ID:SECRET_ACCESS_KEY, and Vertex a service account's JSON."
_PATHS_START = re.compile(r"(/openai(/v1)?|/v1(alpha|beta1?)?)/?$")


class Upstream(fields.Model):
    name = fields.SlugField(max_length=64, unique=True, help_text="Clients put /u/NAME before the provider's path.")
    format = fields.CharField(
        max_length=16,
        choices=[(api.value, provider.label) for api, provider in PROVIDERS.items()],
        default=Api.OPENAI.value,
        help_text="Decides which paths are served, and how a call is signed.",
    )
    base_url = fields.CharField(
        "base URL",
        max_length=500,
        blank=True,
        help_text="With /v1 for the OpenAI format. For the others, the provider's host alone. "
        "Left blank, 'openai' and 'anthropic' take theirs from the environment.",
    )
    provider = fields.CharField(
        max_length=64,
        blank=True,
        help_text="Whose list prices apply, such as groq. Left blank, it follows from the address, format or name.",
    )
    region = fields.CharField(
        max_length=32,
        blank=True,
        db_default="",
        default="",
        validators=[RegexValidator(r"^[a-z0-9-]+\Z", "Write a region as its cloud does, such as us-east-1.")],
        help_text="For Bedrock or Vertex, if the address does not name it.",
    )
    use_machine_identity = fields.BooleanField(
        default=False,
        db_default=False,
        help_text="For Bedrock or Vertex: sign as this machine, in place of an API key.",
    )
    models = fields.JSONField(
        default=dict,
        db_default={},
        blank=True,
        help_text='What each deployment, alias or ARN really is, for its price: {"support-prod": "gpt-4o"}.',
    )
    fallbacks = ArrayField(
        fields.CharField(max_length=64),
        default=list,
        db_default=[],
        blank=True,
        help_text="Upstreams of the same format, tried in order when this one fails.",
    )
    ask_stream_usage = fields.BooleanField(
        default=True, help_text="Ask for usage on chat streams. Turn it off for a server that rejects stream_options."
    )
    encrypted_api_key = fields.TextField(blank=True, editable=False)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def is_built_in(self) -> bool:
        return self.name in BUILT_IN

    @property
    def has_api_key(self) -> bool:
        return bool(self.encrypted_api_key or self._environment()[1])

    @property
    def unused_variable(self) -> str:
        """A notice that the environment's API key is not the one in use, or an empty string."""
        given = settings.BUILT_IN_UPSTREAMS.get(self.name, ("", ""))[1]
        if not given or given == self.target().credential:
            return ""
        own = "the API key stored for it" if self.encrypted_api_key else "an address of its own and no API key"
        return f"The upstream '{self.name}' uses {own}, not {self.name.upper()}_API_KEY."

    def set_api_key(self, api_key: str) -> None:
        """Set the format first, which says what a credential may look like."""
        special = PROVIDERS[Api(self.format)].credential_problem(api_key)
        if problem := credential_problem(api_key) if special is None else special:
            raise ValidationError({"api_key": problem})
        self.encrypted_api_key = encrypt(api_key) if api_key else ""

    def clean(self) -> None:
        self.models = self.models or {}
        for field, problem in self._problems():
            raise ValidationError({field: problem})

    def _problems(self) -> Iterator[tuple[str, str]]:
        if not self.base_url and not self.is_built_in:
            yield "base_url", "Give the server's address, such as http://localhost:11434/v1."
        if self.base_url and (problem := address_problem(self.base_url)):
            yield "base_url", problem
        if self.is_built_in and self.format != self.name:
            yield "format", f"The built-in upstream '{self.name}' keeps its own format."
        if self.format not in PROVIDERS:  # The field's own check says so.
            return
        provider = PROVIDERS[Api(self.format)]
        if self.format not in BUILT_IN and (start := _PATHS_START.search(urlsplit(self.base_url).path)):
            yield "base_url", f"Leave {start[1]} off the address. It is in each request's own path."
        if self.use_machine_identity and (self.encrypted_api_key or not provider.has_machine_identity):
            yield "use_machine_identity", "This is for a Bedrock or Vertex upstream that has no API key."
        is_a_map = isinstance(self.models, dict) and len(self.models) <= MAX_MAPPED_MODELS
        if not (is_a_map and all(map(is_name, (*self.models, *self.models.values())))):
            yield "models", f'Map up to {MAX_MAPPED_MODELS:,} names to models, as in {{"support-prod": "gpt-4o"}}.'
        if found := provider.set_up_problem(self.target().account):
            yield found
        yield from (("fallbacks", problem) for problem in self._fallback_problems())
        if before := Upstream.objects.filter(pk=self.pk).first():
            yield from self._problems_of_change(before)

    def _fallback_problems(self) -> Iterator[str]:
        names = self.fallbacks or []
        if len(set(names)) < len(names) or len(names) > MAX_FALLBACKS or self.name in names:
            yield f"Name up to {MAX_FALLBACKS} other upstreams, each once."
        formats = dict(Upstream.objects.filter(name__in=names).exclude(pk=self.pk).values_list("name", "format"))
        for name in names:
            if name not in formats:
                yield f"There is no upstream '{name}'. Add it first."
            elif formats[name] != self.format:
                yield f"'{name}' has the format {formats[name]}, and nothing is translated between formats."

    def _problems_of_change(self, before: "Upstream") -> Iterator[tuple[str, str]]:
        if before.is_built_in and before.name != self.name:
            yield "name", "A built-in upstream cannot be renamed."
        if before.name != self.name and (in_use := before.in_use()):
            yield "name", in_use
        if before.format != self.format and (in_use := before.in_use(by_keys=False)):
            yield "format", in_use
        moved = urlsplit(before.base_url)[:2] != urlsplit(self.base_url)[:2]
        # Otherwise a stored credential could be read back by pointing its upstream at one's own server.
        if self.encrypted_api_key and self.encrypted_api_key == before.encrypted_api_key:
            if moved:
                yield "base_url", "Enter the API key again when you change the host."
            if before.format != self.format and {before.format, self.format} != {*BUILT_IN}:
                yield "format", "Enter the API key again when you change the format."

    def in_use(self, *, by_keys: bool = True) -> str:
        """Says what names it, and would break without it. Empty if nothing does."""
        if other := Upstream.objects.filter(fallbacks__contains=[self.name]).first():
            return f"'{self.name}' is a fallback of '{other.name}'. Take it out of that list first."
        keys = ProxyKey.objects.filter(allowed_upstreams__contains=[self.name], revoked_at=None)
        if by_keys and (key := keys.first()):
            return f"'{self.name}' is among the allowed upstreams of key {key.pk}. Take it out of that list first."
        return ""

    @classmethod
    def target_named(cls, name: str) -> Target:
        if upstream := cls.objects.filter(name=name).first():
            return upstream.target()
        return Target(name, Api.OPENAI, "", "", "", problem=f"There is no upstream '{name}'.")

    def target(self) -> Target:
        base_url, credential = self._environment()
        problem = ""
        if self.encrypted_api_key:
            try:
                credential = decrypt(self.encrypted_api_key)
            except InvalidToken:
                problem = f"The API key of the upstream '{self.name}' cannot be decrypted. Enter it again in the admin."
        elif self.is_built_in and not self.base_url:
            problem = _environment_problem(self.name, base_url, credential)
        api = Api(self.format)
        provider = self.provider.strip().lower() or provider_at(base_url) or PROVIDERS[api].price_provider or self.name
        return Target(
            self.name,
            api,
            provider,
            base_url,
            credential,
            self.ask_stream_usage,
            problem,
            id=self.pk,
            region=self.region,
            uses_machine_identity=self.use_machine_identity,
            models=self.models,
            fallbacks=tuple(self.fallbacks or ()),
        )

    def _environment(self) -> tuple[str, str]:
        """Returns the address, and the environment's credential, which goes only to the environment's address."""
        return (self.base_url, "") if self.base_url else settings.BUILT_IN_UPSTREAMS.get(self.name, ("", ""))


def _environment_problem(name: str, base_url: str, credential: str) -> str:
    variable = f"{name.upper()}_API_KEY"
    remedy = (
        f"Set {variable} where 'tokentriage serve' runs and restart it, or enter the key in the admin, under Upstreams."
    )
    if not credential:
        return f"TokenTriage has no API key for {name}. {remedy}"
    if credential.startswith(KEY_PREFIX) and provider_at(base_url):
        return f"{variable} holds a TokenTriage proxy key, not the provider's own. {remedy}"
    return ""
