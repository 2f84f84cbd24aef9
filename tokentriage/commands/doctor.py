"""`doctor`: checks the services, the upstreams and risky settings."""

import shutil
import time
from collections.abc import Iterator
from typing import Any

import click
import httpx
from django.conf import settings
from django.core.checks import CheckMessage, Error, Info, Warning
from django.db import connection
from redis import RedisError

from cache_app.models import Installation, Project, Rule, Upstream
from cache_app.providers import PROVIDERS
from cache_app.storage.keyspace import blocking_redis
from cache_app.upstream.client import prepared
from cache_app.upstream.target import Target, url_of
from evidence_app.calibration.active_licences import licensed_criteria
from evidence_app.journal import segments
from evidence_app.ledger.selection import Selection
from evidence_app.repricing.unpriced import unpriced_models

_LOW_DISK_BYTES = 2 * 2**30
_STUCK_SECONDS = 30


def run() -> None:
    findings = [*_postgres(), *_redis(), *_data_folder(), *_upstreams(), *_settings()]
    for finding in findings:
        word = "FAIL" if isinstance(finding, Error) else "warn" if isinstance(finding, Warning) else "ok"
        click.echo(f"{word:<5}{finding.msg}" + (f"\n     {finding.hint} ({finding.id})" if finding.hint else ""))
    if any(finding.is_serious() for finding in findings):
        raise SystemExit(1)


def _postgres() -> Iterator[CheckMessage]:
    with connection.cursor() as cursor:
        cursor.execute(
            "SELECT current_setting('server_version'), current_setting('fsync'), extversion "
            "FROM pg_extension WHERE extname = 'vector'"
        )
        version, fsync, pgvector = cursor.fetchone()
    yield Info(f"Postgres {version} answers, with pgvector {pgvector}.")
    if tuple(map(int, pgvector.split(".")[:2])) < (0, 8):
        hint = "Upgrade it, then: ALTER EXTENSION vector UPDATE"
        yield Error("Semantic search needs pgvector 0.8.", hint, id="tt.E001")
    if fsync != "on":
        yield Warning("Postgres has fsync off, so a power cut can corrupt the ledger.", "Turn it on.", id="tt.W001")


def _redis() -> Iterator[CheckMessage]:
    try:
        facts: Any = blocking_redis().info()
        has_celery = blocking_redis().exists(Installation.keyspace().celery_seen)
    except RedisError as error:
        yield Error(f"Redis does not answer: {error}", "Check TOKENTRIAGE_REDIS_URL.", id="tt.E002")
        return
    yield Info(f"Redis answers, and uses {facts['used_memory_human']}.")
    if not facts["maxmemory"] or not facts["maxmemory_policy"].startswith("volatile"):
        hint = "Set maxmemory, and maxmemory-policy volatile-lru. Evicted entries are read back from Postgres."
        yield Warning("Redis may fill up, or evict Celery's queue.", hint, id="tt.W002")
    if has_celery:
        yield Info("Celery has run a task in the last minute.")
    else:
        hint = "Expected if 'serve' is stopped or has just started. Otherwise run 'tokentriage worker' and 'beat'."
        yield Warning("Celery has run no task in the last minute.", hint, id="tt.W003")


def _data_folder() -> Iterator[CheckMessage]:
    folder = settings.DATA_FOLDER
    free = shutil.disk_usage(folder.path).free
    yield Info(f"The data folder {folder.path} has {free / 2**30:,.1f} GB free.")
    if free < _LOW_DISK_BYTES:
        yield Warning("The disk is nearly full.", "Free some space, or lower TOKENTRIAGE_MAX_CACHE_MB.", id="tt.W004")
    if (waiting := segments.oldest_start(folder.journal)) and time.time() - waiting > _STUCK_SECONDS:
        hint = "They are loaded while 'serve' runs; see its log."
        yield Warning("Rows are waiting in the journal.", hint, id="tt.W005")
    if (rejected := folder.journal / "rejected").exists():
        yield Warning("Some rows could not be loaded.", f"They are kept in {rejected}.", id="tt.W006")


def _upstreams() -> Iterator[CheckMessage]:
    upstreams = Upstream.objects.all()
    for notice in filter(None, (upstream.unused_variable for upstream in upstreams)):
        hint = "To use the variable, forget the stored key and clear the base URL in the admin, under Upstreams."
        yield Warning(notice, hint, id="tt.W014")
    targets = [upstream.target() for upstream in upstreams]
    with httpx.Client(timeout=10) as client:
        yield from (_probe(client, target) for target in targets)
    if all(target.problem for target in targets):
        yield Error("No upstream can be called.", "Give one an API key.", id="tt.E003")


def _probe(client: httpx.Client, target: Target) -> CheckMessage:
    """Asks the upstream for its model list, which costs nothing."""
    name = f"The upstream '{target.name}'"
    if target.problem:
        return Warning(f"{name} is not set up.", target.problem, id="tt.W007")
    via = f"1.1 tokentriage-{Installation.keyspace().installation}"
    if not (account := target.account).is_ready and (problem := prepared(target, account)):
        return Error(problem, "Check its key, or the machine's identity.", id="tt.E006")
    url = url_of(account, (path := PROVIDERS[target.api].models_path) or "/")
    headers = account.sign("GET", url, {}, b"") | {"anthropic-version": "2023-06-01", "via": via}
    try:
        status = client.get(str(url), headers=headers).status_code
    except httpx.HTTPError as error:
        return Error(f"{name} cannot be reached ({type(error).__name__}).", f"Check {target.base_url}.", id="tt.E004")
    if status == 508:
        return Error(f"{name} points back at this proxy.", "Give it the provider's address.", id="tt.E005")
    if not path:
        return Info(f"{name} can be reached. It has no list of models, so its key was not tried.")
    if status in (401, 403):
        return Error(f"{name} refuses its API key ({status}).", "Replace the key.", id="tt.E006")
    if status != 200:
        return Warning(f"{name} answers {status} for its model list.", f"Check {target.base_url}.", id="tt.W008")
    return Info(f"{name} answers.")


def _settings() -> Iterator[CheckMessage]:
    licensed = {rule_id for rule_id, _ in licensed_criteria()}
    for rule in Rule.objects.filter(semantic="serve").exclude(pk__in=licensed):
        hint = "Use 'licensed', which waits for labels."
        yield Warning(f"'{rule}' serves similar questions with no measured error rate.", hint, id="tt.W009")
    for rule in Rule.objects.filter(share_across_users=True):
        hint = "Turn share_across_users off unless answers hold nothing personal."
        yield Warning(f"'{rule}' lets one end user get an answer written for another.", hint, id="tt.W010")
    open_to_state = Project.objects.filter(allow_provider_state=True, keys__revoked_at=None, keys__isnull=False)
    names = ", ".join(project.slug for project in open_to_state.distinct())
    if names and Project.objects.count() > 1:
        hint = "Turn allow_provider_state off unless you trust its keys."
        yield Warning(f"These projects can read any project's files at the provider: {names}.", hint, id="tt.W011")
    if settings.ENVIRONMENT.public_url.startswith("http://"):
        yield Warning("The public address has no TLS, so keys travel in the clear.", "Use https.", id="tt.W012")
    if unpriced := [model["model"] for model in unpriced_models(Selection()) if model["reasons"]]:
        names = ", ".join(unpriced[:10])
        yield Warning(f"These models lack a price or a tool's fee: {names}.", "See 'prices import'.", id="tt.W013")
