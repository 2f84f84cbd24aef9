"""The proxy's part in what a provider keeps: who may name it, where it is, and the jobs still to be metered."""

import asyncio
import time
from contextlib import suppress
from typing import LiteralString
from uuid import UUID

import msgspec
from django.conf import settings
from msgspec.structs import replace

from cache_app.core.entry import Entry, pack
from cache_app.exact.tier import Lease, NullWaiter
from cache_app.providers.anthropic.batches import with_results_at
from cache_app.providers.dialect import Api
from cache_app.providers.errors import ProxyError
from cache_app.providers.openai.batches import Batches, NewFile
from cache_app.providers.stored_objects import FILE_CONTENT
from cache_app.storage.pipelined import UnavailableError
from cache_app.tenancy.provider_ids import Holding, Issued
from evidence_app.core.ids import timestamp_of
from evidence_app.jobs.pending import PendingJob
from evidence_app.journal.segments import Record
from evidence_app.journal.writer import frame
from tokentriage.proxy import limits
from tokentriage.proxy.forward import CallResult
from tokentriage.proxy.reporting import build_row
from tokentriage.proxy.request import ParsedRequest
from tokentriage.proxy.routes import upstream_named
from tokentriage.proxy.tiers.results import TierResult

METERING_WAIT_SECONDS = 20
_IS_METERED: LiteralString = "SELECT id, packed IS NULL FROM evidence_app_job WHERE id = ANY(%b::uuid[])"
_RECORDED_WITHIN_SECONDS = 3600
"""After this, a job that the database lacks has been metered and forgotten."""
_JOB_HEADERS = (b"anthropic-version", b"anthropic-beta")
_encode = msgspec.msgpack.Encoder().encode


async def admit(request: ParsedRequest) -> dict[str, Holding]:
    """Refuses a request that names what is not its project's. Returns the holdings of what is."""
    # With its own provider key, a caller reaches only its own account.
    allows_state = request.caller.allow_provider_state or bool(request.own_account.credential)
    held = await request.worker.provider_ids.check(
        request.caller.project_id, request.cacheability, allows_state=allows_state
    )
    if isinstance(request.route.dialect, Batches):
        _take_workloads(request, held.get(request.fields["input_file_id"]))
    if (named := held.get(request.route.object_id)) and named.job:
        with suppress(UnavailableError):
            await request.worker.redis.execute((b"SADD", request.worker.config.keys.jobs_due, named.job))
        # Metering reads a result's usage, which a deletion would lose, and gives the project the ids in it.
        if request.route.method == "DELETE" and not await _wait_until_metered(request, named.job):
            message = f"'{request.route.object_id}' cannot be deleted until it is metered. If it still runs, cancel it."
            raise ProxyError(409, "not_yet_metered", message, retry=True, retry_after=5)
        if request.route.dialect is FILE_CONTENT:
            await _wait_until_metered(request, named.job)
    return held


def _take_workloads(request: ParsedRequest, file: Holding | None) -> None:
    """A batch's requests were read when its file was uploaded, perhaps with another key."""
    if file and file.workloads is not None:
        request.cacheability.workloads = file.workloads
        limits.check_models(request, [workload.model for workload in file.workloads])
    elif file or request.caller.allowed_models or limits.budgets_of(request):
        message = (
            "The requests in this file have not been checked. Upload it through TokenTriage, with the purpose 'batch'."
        )
        raise ProxyError(400, "invalid_parameter", message)


async def _wait_until_metered(request: ParsedRequest, job_id: bytes) -> bool:
    """Says whether the job was metered in time."""
    give_up_at = time.monotonic() + METERING_WAIT_SECONDS
    is_old = time.time() - timestamp_of(job_id) > _RECORDED_WITHIN_SECONDS
    while time.monotonic() < give_up_at:
        with suppress(UnavailableError):
            states = await request.worker.postgres.execute((_IS_METERED, UUID(bytes=job_id)))
            if states == [True] or (is_old and not states):
                return True
        await asyncio.sleep(0.2)
    return False


async def note_reply(
    request: ParsedRequest, held: dict[str, Holding], result: TierResult, call: CallResult, fingerprint: bytes = b""
) -> None:
    """Records the ids that a reply gave the project, and the job that it began, before the caller sees them."""
    route, target, reply = request.route, call.target, call.reply
    assert target
    named = held.get(route.object_id)
    if route.object_id and not named:  # Reading what was made outside the proxy does not make it the reader's.
        return
    if named and named.fingerprint and route.method == "DELETE":
        await _withdraw_entry(request, named.fingerprint)
    job_id = named.job if named else b""
    # The caller's own provider key is never stored, so its job cannot be asked after.
    if reply.job and route.dialect.job_kind and not request.own_account.credential:
        job_id, headers = request.id, request.client.headers
        job = PendingJob(
            kind=route.dialect.job_kind,
            name=reply.job,
            upstream_id=target.id,
            path=route.escaped_path,
            query=request.query.decode("latin-1"),
            headers={name.decode(): headers[name].decode("latin-1") for name in _JOB_HEADERS if name in headers},
            row=build_row(request, result, call),
            input_tokens=route.dialect.estimate_input(request.fields),
            model=workloads[0].model if len(workloads := request.cacheability.workloads or []) == 1 else "",
            holds=await limits.hold_for_job(request, target),
        )
        request.worker.journal.append(frame(Record.JOB, _encode(job)))
    asked = request.cacheability.workloads if isinstance(route.dialect, NewFile) else None
    if names := tuple(name for name in reply.issued if name not in held):
        await note_ids(request, names, Holding(request.caller.project_id, target.id, job_id, asked, fingerprint))


async def _withdraw_entry(request: ParsedRequest, fingerprint: bytes) -> None:
    """Replaces a deleted response's entry with an expired one. A replay would give an id that no longer works."""
    caller, now = request.caller, time.time()
    lease = Lease(request.worker.exact, request.id, fingerprint, NullWaiter())
    await lease.skip()
    entry = Entry(
        request.id, fingerprint, caller.project_id, caller.key_id, "", "", "", (), (), lease.last_purge, now, now
    )
    request.worker.journal.append(frame(Record.ENTRY, packed := pack(entry)))
    await lease.store(entry, packed)


async def note_ids(request: ParsedRequest, names: tuple[str, ...], holding: Holding) -> None:
    issued = Issued(holding.project_id, request.started_at, names, holding, request.route.dialect.makes_objects)
    request.worker.journal.append(frame(Record.ISSUED, _encode(issued)))
    await request.worker.provider_ids.note(issued)


def with_own_addresses(request: ParsedRequest, call: CallResult) -> CallResult:
    """Points Anthropic's batches' results at this proxy, by the address that the caller used."""
    if request.route.dialect.api is not Api.ANTHROPIC or b'"results_url"' not in call.body:
        return call
    client, host = request.client, request.client.headers.get(b"host", b"").decode("latin-1")
    origin = settings.ENVIRONMENT.public_url.rstrip("/") or f"http://{host}"
    start = f"/u/{name}" if (name := upstream_named(client)) else ""
    return replace(call, body=with_results_at(call.body, f"{origin}{start}/v1/messages/batches"))
