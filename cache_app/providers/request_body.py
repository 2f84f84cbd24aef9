"""Reads a request body in any dialect: its JSON, within limits; the parameters that we act on; and its prompt."""

import gc
import hashlib
import re
from collections.abc import Container, Iterator
from itertools import takewhile
from typing import Any, TypeGuard

import msgspec
from msgspec import Struct

from cache_app.providers.errors import ProxyError
from cache_app.providers.lenient_json import LONE_SURROGATES, without_lone_surrogates

Json = dict[str, Any]
MAX_DEPTH = 128
MAX_VALUES = 2_000_000
MAX_NAME_LENGTH = 256
MAX_CLASSIFIER_TOKENS = 16
# The names that the formats give to the parts of a prompt.
INSTRUCTION_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")
TURN_FIELDS = ("messages", "input", "contents")
PROMPT_FIELDS = (*INSTRUCTION_FIELDS, *TURN_FIELDS)

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_decode = msgspec.json.Decoder().decode


def parse_request(body: bytes) -> Json:
    """Parses a body and checks its model.

    Half an emoji is read as U+FFFD, which can be stored. A digest of the body then keeps its cache key distinct.
    """
    try:
        request, strict = parse_json(body), body
    except ProxyError as error:
        if error.code != "invalid_json" or (strict := without_lone_surrogates(body)) == body:
            raise
        request = parse_json(strict)
    if strict is not body or LONE_SURROGATES in request:
        request[LONE_SURROGATES] = hashlib.sha256(body).hexdigest()
    check_model(request)
    return request


def check_model(request: Json) -> None:
    if request.get("model") is not None and not is_name(request["model"]):
        message = f"'model' must be a model's name: printable text of 1 to {MAX_NAME_LENGTH} characters."
        raise ProxyError(400, "invalid_model", message)


def parse_json(body: bytes) -> Json:
    if len(body) > MAX_VALUES:
        _check_value_count(body)
    try:
        request = _decode(body)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise ProxyError(400, "invalid_json", f"The request body is not valid JSON: {error}") from error
    if not isinstance(request, dict):
        raise ProxyError(400, "invalid_json", "The request body must be a JSON object.")
    _check_depth(request)
    return request


def _check_value_count(body: bytes) -> None:
    """Counts the values before they are parsed, since each `[],` then takes twenty times its size."""
    if _punctuation(body) <= MAX_VALUES:
        return
    outside_strings, strings = _STRING.subn(b"", body, count=MAX_VALUES)
    if strings == MAX_VALUES or _punctuation(outside_strings) > MAX_VALUES:
        raise ProxyError(413, "too_many_values", f"The request body holds more than {MAX_VALUES:,} JSON values.")


def _punctuation(text: bytes) -> int:
    return text.count(b",") + text.count(b"[") + text.count(b"{")


def _check_depth(request: Json) -> None:
    level: list[Any] = [request]
    for _ in range(MAX_DEPTH):
        if not (level := gc.get_referents(*level)):  # What those objects and arrays hold, gathered in C.
            return
    if any(type(value) in (dict, list) for value in level):
        raise _too_deep()


def _too_deep() -> ProxyError:
    return ProxyError(400, "too_deeply_nested", f"The request body is nested more than {MAX_DEPTH} levels deep.")


def is_name(value: Any) -> TypeGuard[str]:
    """Is this fit to be stored as a model's name or an id?"""
    return isinstance(value, str) and 0 < len(value) <= MAX_NAME_LENGTH and value.isprintable()


class Parameters(Struct, frozen=True):
    """The fields that the proxy acts on, read as a lenient server would: "8" and 8.0 are both 8."""

    stream: bool | None = None
    temperature: float | None = None
    n: int | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    max_output_tokens: int | None = None
    seed: Any = None

    @property
    def has_seed(self) -> bool:
        return self.seed not in (None, -1)  # llama.cpp and vLLM read -1 as "draw one".

    @property
    def output_limit(self) -> int | None:
        """The limit on each choice's tokens. Some servers read a negative number as no limit."""
        given = (self.max_tokens, self.max_completion_tokens, self.max_output_tokens)
        return max([limit for limit in given if limit is not None and limit >= 0], default=None)

    @property
    def choices(self) -> int:
        return max(self.n or 1, 1)


def parameters_of(request: Json) -> Parameters:
    try:
        return msgspec.convert(request, Parameters, strict=False)
    except msgspec.ValidationError as error:
        raise ProxyError(400, "invalid_parameter", f"A parameter has the wrong type: {error}.") from error


def has_short_limit(request: Json) -> bool:
    """Is it called as a classifier is? Then a reply that stops at its limit is complete."""
    return 0 < (_parameters(request).output_limit or 0) <= MAX_CLASSIFIER_TOKENS


def choices_of(request: Json) -> int:
    return _parameters({"n": request["n"]}).choices if "n" in request else 1


def is_true(value: Any) -> bool:
    """Reads a flag as a lenient server would: 1 and "true" are true, and "false" is not."""
    return value is True or bool(value and _parameters({"stream": value}).stream)


def _parameters(request: Json) -> Parameters:
    """The defaults if they cannot be read. The proxy refuses such a request, but a log may hold one."""
    try:
        return parameters_of(request)
    except ProxyError:
        return Parameters()


def objects(value: Any) -> Iterator[dict[str, Any]]:
    """The value if it is a JSON object, or the objects in it if it is an array."""
    if isinstance(value, dict):
        yield value
    elif isinstance(value, list):
        for item in value:
            if isinstance(item, dict):
                yield item


def member(value: Any, field: str) -> Any:
    return value.get(field) if isinstance(value, dict) else None


def holds(value: Any, fields: Container[str], skipped: Container[str] = ()) -> bool:
    """Is any of these fields set, at any depth but within those that are skipped?"""
    return any(
        (inner and field in fields)
        or (type(inner) is not str and field not in skipped and holds(inner, fields, skipped))
        for holder in objects(value)
        for field, inner in holder.items()
    )


def turns_of(request: Json) -> list[Any]:
    turns = request.get("messages") or request.get("input") or request.get("contents") or request.get("prompt")
    return turns if isinstance(turns, list) else [turns]


def content_field(turn: Json) -> str:
    return "parts" if "parts" in turn else "content"


def content_of(turn: Json) -> Any:
    return turn.get(content_field(turn))


def role_of(turn: Any) -> Any:
    """Gemini takes a turn with no role for the user's."""
    return (turn.get("role") or ("user" if "parts" in turn else None)) if isinstance(turn, dict) else None


def tools_of(request: Json) -> Any:
    return request.get("tools") or member(request.get("toolConfig"), "tools")


def last_text(request: Json) -> str:
    turns = turns_of(request)
    last = turns[-1] if turns else ""
    content = content_of(last) or last.get("output") if isinstance(last, dict) else last
    if isinstance(content := content or request.get("query") or request.get("inputText"), str):
        return content
    return "\n".join(
        text for part in objects(content) if isinstance(text := part.get("text") or part.get("content"), str)
    )


def is_instruction(turn: Any) -> bool:
    return member(turn, "role") in ("system", "developer")


def prefix_of(request: Json) -> Json:
    """The tools and instructions, which the provider reads first."""
    fields = {name: request[name] for name in ("tools", "toolConfig", *INSTRUCTION_FIELDS) if name in request}
    return fields | {"messages": list(takewhile(is_instruction, turns_of(request)))}
