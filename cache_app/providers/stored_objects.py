"""Endpoints for what a provider keeps in the account that projects share: files, batches, responses and their lists."""

from collections.abc import Iterable
from typing import Any

import msgspec

from cache_app.providers.cacheability import Bypass, Cacheability, Workload
from cache_app.providers.dialect import Api, Dialect, JobKind, Reader, Unmetered
from cache_app.providers.framing import Splitter, Unframed
from cache_app.providers.request_body import Json, check_model, objects
from pricing_app.core.usage import NO_TOKENS, Usage

_ID_FIELDS = ("id", "output_file_id", "error_file_id")
_decode = msgspec.json.Decoder(Json).decode


def ids_of(stored: Json) -> list[Any]:
    """The object's id, and those of the files that hold a batch's results."""
    return [stored.get(field) for field in _ID_FIELDS]


class ObjectReader(Reader):
    def _body(self, body: bytes) -> None:
        reply = self._parse(_decode, body)
        for stored in (reply, *objects(reply.get("data")), *objects(reply.get("output"))):
            self.issued += ids_of(stored)

    def _event(self, data: bytes) -> bool:
        return True

    def read_end(self) -> None:
        self.ended = True

    def _usage(self) -> Usage:
        return Usage(self.tariff, NO_TOKENS)

    def _has_final_usage(self) -> bool:
        return False

    def _judge(self) -> None:
        return None


class StoredObject(Unmetered):
    """Makes, reads, changes or deletes one."""

    reader = ObjectReader
    makes_objects = True


class Download(StoredObject):
    """A file's content, which is relayed in constant memory."""

    def splitter_for(self, content_type: bytes, asked_for_stream: bool) -> Splitter:
        return Unframed()


class Listing(Unmetered):
    """A page of the account's objects. A caller is shown only its own project's."""

    makes_objects = True

    def __init__(self, name: str, path: str, api: Api | None, items_field: str = "data") -> None:
        super().__init__(name, path, api)
        self.items_field = items_field

    def id_of(self, item: Json) -> str:
        return str(item.get("id"))


class ModelListing(Listing):
    """A caller is shown only the models that its key may use."""

    makes_objects = False

    def id_of(self, item: Json) -> str:
        return str(item.get("id") or item.get("name")).removeprefix("publishers/google/").removeprefix("models/")


class _BatchReader(ObjectReader):
    @property
    def job(self) -> Any:
        return self.issued[0] if self.issued else None


class NewBatch(Dialect):
    name = "batches"
    reader = _BatchReader
    names_model = False
    always_bypasses = "batch"
    makes_objects = True
    job_kind: JobKind

    def estimate_input(self, request: Json) -> int:
        return 0


def survey(requests: Iterable[tuple[Dialect, Json]]) -> Cacheability:
    """All that a batch's requests name, as the proxy would check it of each, and what they ask of each model."""
    whole, workloads = Cacheability(Bypass.BACKGROUND), dict[str, Workload]()
    ids, models = set[str](), set[str]()
    for dialect, request in requests:
        check_model(request)
        own, parameters = dialect.cacheability(request), dialect.parameters_of(request)
        model = request.get("model") or ""
        ids.update(own.provider_ids)
        models.update((model, *own.models))
        whole.state = whole.state or own.state
        workload = workloads.get(model) or workloads.setdefault(model, Workload(model))
        workload.calls += 1
        workload.input_tokens += dialect.estimate_input(request)
        if dialect.generates_text and parameters.output_limit is None:
            workload.unlimited_outputs += min(parameters.choices, 1000)
        elif dialect.generates_text:
            workload.output_limits += min((parameters.output_limit or 0) * parameters.choices, 10**7)
    whole.provider_ids, whole.models = sorted(ids), sorted(models)
    # A model that is only a fallback makes no call of its own, but a key must still be allowed it.
    whole.workloads = [workloads.get(model) or Workload(model) for model in whole.models]
    return whole


MODELS, MODEL = ModelListing("models", "/v1/models", None), Unmetered("models", "/v1/models/{model}", None)
FILE_CONTENT = Download("files", "/v1/files/{id}/content", None)
