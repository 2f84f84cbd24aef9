"""Takes an embedding batch apart into its inputs, and puts a reply together from single vectors."""

from itertools import accumulate, pairwise
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache_app.providers.dialect import Json

MAX_INPUTS = 2048
"""OpenAI's own limit. A longer batch is cached whole."""


class _Item(Struct, gc=False):
    index: int
    embedding: Raw


class _Reply(Struct):
    data: list[_Item]


def inputs_of(request: Json) -> list[Any]:
    """Texts or token arrays. Empty for any other shape."""
    given = request.get("input")
    if isinstance(given, str) or _is_tokens(given):
        return [given]
    is_plain = isinstance(given, list) and (all(type(one) is str for one in given) or all(map(_is_tokens, given)))
    return given if isinstance(given, list) and is_plain and len(given) <= MAX_INPUTS else []


def _is_tokens(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(token) is int for token in value)


def vectors_of(body: bytes, count: int) -> list[bytes] | None:
    """Each input's vector as the provider wrote it, in the inputs' order. None unless there is one for each."""
    try:
        items = sorted(msgspec.json.decode(body, type=_Reply).data, key=lambda item: item.index)
    except ValueError:
        return None
    return [bytes(item.embedding) for item in items] if [item.index for item in items] == list(range(count)) else None


def apportion(tokens: int, inputs: list[Any]) -> list[int]:
    """The provider counts only the whole batch. Each input gets a share by its length, and the shares add up."""
    ends = list(accumulate((len(one.encode() if isinstance(one, str) else one) or 1 for one in inputs), initial=0))
    return [tokens * end // ends[-1] - tokens * start // ends[-1] for start, end in pairwise(ends)]


def assembled(vectors: list[bytes], model: str, forwarded_reply: bytes = b"{}") -> bytes:
    """Its usage is what the provider billed for this request."""
    fields = {"object": "list", "data": [], "model": model, "usage": {"prompt_tokens": 0, "total_tokens": 0}}
    data = [{"object": "embedding", "index": index, "embedding": Raw(vector)} for index, vector in enumerate(vectors)]
    return msgspec.json.encode(fields | msgspec.json.decode(forwarded_reply, type=dict[str, Raw]) | {"data": data})
