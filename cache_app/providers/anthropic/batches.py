"""Anthropic's message batches."""

import re

import msgspec

from cache_app.providers.anthropic.messages import Messages
from cache_app.providers.cacheability import Cacheability
from cache_app.providers.dialect import Api, JobKind
from cache_app.providers.request_body import Json, objects
from cache_app.providers.stored_objects import NewBatch, survey

_RESULTS_URL = re.compile(rb'("results_url"\s*:\s*)"[^"]*?/([\w-]+)\\?/results"')


class MessageBatches(NewBatch):
    path = "/v1/messages/batches"
    api = Api.ANTHROPIC
    job_kind = JobKind.ANTHROPIC_BATCH

    def cacheability(self, request: Json) -> Cacheability:
        messages = Messages()
        return survey(
            (messages, one) for line in objects(request.get("requests")) for one in objects(line.get("params"))
        )


def with_results_at(body: bytes, batches_url: str) -> bytes:
    """Points each `results_url` at the proxy. The SDK fetches that address, and sends its key with the request."""
    return _RESULTS_URL.sub(
        lambda found: found[1] + msgspec.json.encode(f"{batches_url}/{found[2].decode()}/results"), body
    )
