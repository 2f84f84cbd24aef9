"""Calls that the product makes for itself: to embed, to judge, and to ask after a batch."""

from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import msgspec

from cache_app.providers import PROVIDERS
from cache_app.providers.dialect import Dialect, Reply
from cache_app.providers.request_body import Json
from cache_app.upstream.client import prepared
from cache_app.upstream.target import Target, url_of


class DirectCallError(Exception):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def opened(
    client: httpx.Client,
    target: Target,
    path: str,
    query: str = "",
    body: bytes = b"",
    headers: dict[str, str] | None = None,
) -> Iterator[httpx.Response]:
    """A successful reply, not yet read, to a POST of the body or else to a GET."""
    account, method = target.account, "POST" if body else "GET"
    if problem := target.problem or (not account.is_ready and prepared(target, account)):
        raise DirectCallError(problem)
    url = url_of(account, path, query)
    headers = {"anthropic-version": "2023-06-01", "content-type": "application/json"} | (headers or {})
    headers |= account.sign(method, url, headers, body)
    try:
        with client.stream(method, str(url), content=body, headers=headers) as response:
            if response.status_code != 200:
                raise DirectCallError(
                    f"The upstream '{target.name}' answered {response.status_code}.", response.status_code
                )
            yield response
    except httpx.HTTPError as error:
        raise DirectCallError(f"The upstream '{target.name}' failed ({type(error).__name__}).") from error


def call_upstream(client: httpx.Client, target: Target, dialect: Dialect, request: Json) -> tuple[Reply, bytes]:
    if (start := PROVIDERS[target.api].openai_paths) is None:
        raise DirectCallError(f"The upstream '{target.name}' does not take OpenAI's or Anthropic's format.")
    with opened(
        client, target, start + dialect.path.removeprefix("/v1"), body=msgspec.json.encode(request)
    ) as response:
        body = response.read()
    assert dialect.reader
    reader = dialect.reader(request, target.tariff(request["model"]))
    reader.read_body(body)
    return reader.reply(), body
