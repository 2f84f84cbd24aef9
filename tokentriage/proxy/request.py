"""Reads a request into frozen values: its route and its caller first, and then its headers and its body."""

import asyncio
import time

from django.conf import settings
from msgspec import Struct, field
from msgspec.structs import astuple, replace

from cache_app.core.secrets import KEY_PREFIX
from cache_app.providers.cacheability import Cacheability
from cache_app.providers.errors import ProxyError
from cache_app.providers.openai.batches import NewFile, is_batch_file, survey_file
from cache_app.providers.request_body import Json, Parameters, is_true, parse_request
from cache_app.providers.stored_objects import NewBatch
from cache_app.rules.fingerprint import digest
from cache_app.rules.policy import DEFAULTS, Policy, SemanticMode
from cache_app.semantic.criteria import MatchCriteria
from cache_app.tenancy.callers import Caller
from cache_app.upstream.client import Headers
from evidence_app.core.ids import new_id
from evidence_app.core.outcome import Kind
from pricing_app.core.price_list import PriceList
from tokentriage.proxy import credentials
from tokentriage.proxy.credentials import NO_ACCOUNT, OwnAccount
from tokentriage.proxy.http.exchange import Client
from tokentriage.proxy.http.upload import Upload, is_upload
from tokentriage.proxy.routes import Route, route_of, upstream_named
from tokentriage.proxy.worker.resources import Worker

MAX_TAGS = 32
MAX_TAG_LENGTH = 100
MAX_NAMESPACE_LENGTH = 256
_CONTROL_HEADERS = frozenset((b"cache-control", b"x-tt-cache-ttl", b"x-tt-namespace", b"x-tt-tags"))


class Controls(Struct, frozen=True, gc=False):
    """The request headers with which a caller steers the cache."""

    no_cache: bool = False
    no_store: bool = False
    max_age_seconds: int | None = None
    ttl_seconds: int | None = None
    namespace: str = ""
    tags: tuple[str, ...] = ()


_NO_CONTROLS = Controls()


class RequestContext(Struct, frozen=True):
    """An authenticated request that has not been read yet. From here on it leaves a row."""

    worker: Worker
    client: Client
    route: Route
    caller: Caller
    id: bytes
    started_at: float
    prices: PriceList

    def elapsed_ms(self) -> int:
        return max(round((time.time() - self.started_at) * 1000), 0)


class ParsedRequest(RequestContext, frozen=True, kw_only=True):
    controls: Controls = _NO_CONTROLS
    model: str = ""
    own_account: OwnAccount = NO_ACCOUNT
    query: bytes = b""
    providers_headers: Headers = []
    """Those of the upstream's format that change the answer."""
    body: bytes = b""
    upload: Upload | None = None
    """In place of the body."""
    fields: Json = {}
    """The body's JSON or form, with any model that the path names."""
    parameters: Parameters = Parameters()
    cacheability: Cacheability = field(default_factory=Cacheability)
    policy: Policy = DEFAULTS
    failure: BaseException | None = None
    """Why it could not be read. It then has only what came before that, for its row."""

    @property
    def starts_job(self) -> bool:
        dialect = self.route.dialect
        return bool(dialect.job_kind) and (isinstance(dialect, NewBatch) or is_true(self.fields.get("background")))

    def licence(self, kind: Kind) -> MatchCriteria | None:
        criteria = self.worker.config.licences[kind].get((self.policy.rule_id or 0, self.caller.project_id))
        return criteria if criteria and (criteria.lapses_at is None or self.started_at < criteria.lapses_at) else None

    def serves(self, kind: Kind) -> bool:
        """Does its rule serve normalized, or semantic, matches now?"""
        if kind is Kind.NORMALIZED and not self.policy.normalizes:
            return False
        mode = self.policy.normalized if kind is Kind.NORMALIZED else self.policy.semantic
        return mode is SemanticMode.SERVE or (mode is SemanticMode.LICENSED and self.licence(kind) is not None)

    def serves_similar(self) -> bool:
        return self.serves(Kind.SEMANTIC) or self.serves(Kind.NORMALIZED)


def likely_route(worker: Worker | None, client: Client) -> Route:
    return route_of(client, worker.config.directory.targets.get(upstream_named(client)) if worker else None)


async def authenticate(worker: Worker | None, client: Client, dated: float | None = None) -> RequestContext:
    """Finds the caller and the route, or refuses the request. `dated` gives its row another time, for the demo."""
    if not worker:
        message = "TokenTriage has restarted, and cannot reach its database to read the keys."
        raise ProxyError(503, "database_unavailable", message, retry=True)
    if b"via" in client.headers and worker.via.encode() in client.headers[b"via"]:
        message = "The upstream's address points back at this proxy. Set its base URL to the provider's address."
        raise ProxyError(508, "upstream_loop", message)
    if worker.journal.is_full:
        message = f"TokenTriage cannot record requests ({worker.journal.failure}). Free space in its data folder."
        raise ProxyError(503, "journal_full", message, retry=True)
    key = credentials.proxy_key(client)
    caller = worker.config.directory.callers.get(digest(key)) or await _new_caller(worker, client, key)
    if caller.expires_at < (now := time.time()):
        raise ProxyError(401, "expired_api_key", "This proxy key has expired, or was replaced by a new secret.")
    return RequestContext(
        worker, client, likely_route(worker, client), caller, new_id(dated or now), now, worker.config.prices
    )


async def parse(context: RequestContext) -> ParsedRequest:
    """Reads the headers and the body, and chooses the rule."""
    worker, client, caller = context.worker, context.client, context.caller
    controls, model = _NO_CONTROLS, ""
    try:
        controls = _controls(client.headers)
        if context.route.upstream not in worker.config.directory.targets:
            context = await _with_new_upstream(context)
        if (route := context.route).refusal:
            raise ProxyError(404, "not_proxied", route.refusal)
        body, upload, fields = await _read_body(context)
        if route.model:
            fields["model"] = route.model
        model = fields.get("model") or ""
        if (dialect := route.dialect.narrowed(fields)) is not route.dialect:
            context = replace(context, route=replace(route, dialect=dialect))
        parameters = dialect.parameters_of(fields)
        if upload or isinstance(dialect, NewBatch):  # It may hold many thousands of requests.
            cacheability = await asyncio.to_thread(_survey, context, upload, fields)
        else:
            cacheability = dialect.cacheability(fields)
        if route.object_id:
            cacheability.names_id(route.object_id)
        providers_headers = []
        if starts := route.host.answer_headers:
            providers_headers = [header for header in client.headers.items() if header[0].startswith(starts)]
            route.host.check_headers(client.headers, cacheability)
        return ParsedRequest(
            *astuple(context),
            controls=controls,
            model=model,
            own_account=credentials.own_account(client),
            query=credentials.without_key(client.scope["query_string"]),
            providers_headers=providers_headers,
            body=body,
            upload=upload,
            fields=fields,
            parameters=replace(parameters, stream=True) if route.streams else parameters,
            cacheability=cacheability,
            policy=worker.config.directory.policy_for(caller.project_id, caller.key_id, model, controls.tags),
        )
    except (Exception, asyncio.CancelledError) as failure:
        return ParsedRequest(*astuple(context), controls=controls, model=model, failure=failure)


async def _with_new_upstream(context: RequestContext) -> RequestContext:
    """Reloads the upstreams, so that one made a moment ago works at once."""
    if context.route.upstream not in (await context.worker.config.reloaded_directory()).targets:
        message = f"There is no upstream '{context.route.label}'. An administrator can add it, under Upstreams."
        raise ProxyError(404, "unknown_upstream", message)
    return replace(context, route=likely_route(context.worker, context.client))


async def _read_body(context: RequestContext) -> tuple[bytes, Upload | None, Json]:
    worker, client, route = context.worker, context.client, context.route
    if route.dialect.takes_uploads and is_upload(client):
        upload = await Upload.read(client, worker.max_upload_bytes, worker.upload_room, settings.DATA_FOLDER.run)
        return b"", upload, await asyncio.to_thread(upload.fields)
    body = await client.read_body(worker.max_body_bytes, worker.body_room)
    has_fields = route.method == "POST" and (body or route.dialect.is_billed or route.dialect.names_model)
    return (body, None, parse_request(body)) if has_fields else (b"", None, {})


def _survey(context: RequestContext, upload: Upload | None, fields: Json) -> Cacheability:
    if upload and isinstance(context.route.dialect, NewFile) and is_batch_file(fields):
        return survey_file(upload.lines_of("file", context.worker.max_body_bytes))
    return context.route.dialect.cacheability(fields)


async def _new_caller(worker: Worker, client: Client, key: bytes) -> Caller:
    """Reloads the keys, so that one made a moment ago works at once."""
    if not key.startswith(credentials.PREFIX):
        if not upstream_named(client) and (refusal := route_of(client, None).refusal):
            raise ProxyError(404, "not_proxied", refusal)
        message = (
            f"Send a TokenTriage proxy key ({KEY_PREFIX}…) as 'Authorization: Bearer', or as the SDK's API key. "
            "'tokentriage keys create --project default --name NAME' makes one."
        )
        raise ProxyError(401, "invalid_api_key", message)
    if caller := (await worker.config.reloaded_directory()).callers.get(digest(key)):
        return caller
    raise ProxyError(401, "invalid_api_key", "This proxy key is unknown or has been revoked.")


def _controls(headers: dict[bytes, bytes]) -> Controls:
    if _CONTROL_HEADERS.isdisjoint(headers):
        return _NO_CONTROLS
    directives = [part.partition("=") for part in _text(headers, "Cache-Control").lower().split(",")]
    names = {name.strip() for name, _, _ in directives}
    ages = [_seconds(value.strip(' "'), "max-age") for name, _, value in directives if name.strip() == "max-age"]
    ttl = _text(headers, "X-TT-Cache-TTL")
    namespace = _text(headers, "X-TT-Namespace")
    tags = tuple(dict.fromkeys(filter(None, map(str.strip, _text(headers, "X-TT-Tags").split(",")))))
    if len(namespace) > MAX_NAMESPACE_LENGTH:
        raise _invalid(f"X-TT-Namespace may hold up to {MAX_NAMESPACE_LENGTH} characters.")
    if len(tags) > MAX_TAGS or any(len(tag) > MAX_TAG_LENGTH for tag in tags):
        raise _invalid(f"X-TT-Tags may hold up to {MAX_TAGS} tags of up to {MAX_TAG_LENGTH} characters each.")
    return Controls(
        no_cache="no-cache" in names or 0 in ages,
        no_store="no-store" in names,
        max_age_seconds=min(ages, default=None),
        ttl_seconds=_seconds(ttl, "X-TT-Cache-TTL") if ttl else None,
        namespace=namespace,
        tags=tags,
    )


def _text(headers: dict[bytes, bytes], name: str) -> str:
    # Node and Python's http.client write a header in Latin-1, and most other clients in UTF-8.
    value = headers.get(name.lower().encode(), b"")
    try:
        return value.decode().strip()
    except UnicodeDecodeError:
        return value.decode("latin-1").strip()


def _seconds(text: str, name: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise _invalid(f"{name} must be a whole number of seconds.")
    return int(text)


def _invalid(message: str) -> ProxyError:
    return ProxyError(400, "invalid_header", message)
