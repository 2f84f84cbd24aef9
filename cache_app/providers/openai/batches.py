"""OpenAI's batches, and the files that hold their requests."""

from collections.abc import Iterable, Iterator
from typing import Any

from cache_app.providers.cacheability import Cacheability
from cache_app.providers.dialect import Api, Dialect, JobKind
from cache_app.providers.errors import ProxyError
from cache_app.providers.openai.chat import Chat
from cache_app.providers.openai.completions import Completions
from cache_app.providers.openai.embeddings import Embeddings
from cache_app.providers.openai.images import Images
from cache_app.providers.openai.responses import Responses
from cache_app.providers.openai.scoring import Moderation
from cache_app.providers.request_body import Json, check_model, parse_request
from cache_app.providers.stored_objects import NewBatch, StoredObject, survey

_IMAGES = (Images("/v1/images/generations"), Images("/v1/images/edits"))
BATCHED = {one.path: one for one in (Chat(), Responses(), Embeddings(), Completions(), Moderation(), *_IMAGES)}


def batched_dialect(url: Any) -> Dialect:
    """The dialect of a batch's endpoint. Azure leaves out `/v1`."""
    if dialect := BATCHED.get("/v1" + str(url).removeprefix("/v1")):
        return dialect
    message = f"A batch for {str(url)[:100]!r} could not be metered. These can: {', '.join(BATCHED)}."
    raise ProxyError(400, "not_proxied", message)


class Batches(NewBatch):
    path = "/v1/batches"
    api = Api.OPENAI
    job_kind = JobKind.OPENAI_BATCH

    def cacheability(self, request: Json) -> Cacheability:
        batched_dialect(request.get("endpoint"))
        if not isinstance(request.get("input_file_id"), str) or not request["input_file_id"]:
            raise ProxyError(400, "invalid_parameter", "A batch needs an 'input_file_id'.")
        cacheability = Cacheability()
        cacheability.names_id(request["input_file_id"])
        return cacheability


class NewFile(StoredObject):
    takes_uploads = True


def is_batch_file(fields: Json) -> bool:
    return "batch" in str(fields.get("purpose")).lower()


def survey_file(lines: Iterable[bytes]) -> Cacheability:
    """What the requests in a batch's file name and ask for."""
    return survey(_requests_in(lines))


def _requests_in(lines: Iterable[bytes]) -> Iterator[tuple[Dialect, Json]]:
    for number, line in enumerate(lines, 1):
        if not (line := line.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            wrapped = parse_request(line)
            dialect = batched_dialect(wrapped.get("url"))
            if not isinstance(request := wrapped.get("body"), dict):
                raise ProxyError(400, "invalid_json", "It has no 'body'.")
            check_model(request)
            dialect.parameters_of(request)
        except ProxyError as error:
            raise ProxyError(error.status, error.code, f"Line {number} of the batch's file: {error}") from error
        yield dialect, request
