"""Reads LiteLLM's standard logging payload."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache_app.providers.request_body import Json, member
from evidence_app.simulation.calls import Call, modifiers_of, route, with_plain_numbers
from evidence_app.simulation.timestamps import read_time

# What LiteLLM's loggers put in place of content. Requests that differed would look identical.
_HIDDEN = re.compile(
    rb"redacted-by-litellm|REDACTED_BY_LITELM|litellm_truncated|truncated by litellm|\[base64_data truncated"
    rb"|\[BASE64_REDACTED]|\[MAX_DEPTH_REACHED]|\[(?:image|file|audio|json) omitted]|<truncated due to size"
    rb'|"MaxDepthExceeded"|"CircularReference Detected"|"Unserializable Object"'
)
_PATHS = {"completion": "chat/completions", "embedding": "embeddings", "responses": "responses"}
_ANTHROPIC_DETAILS = ("server_tool_use", "inference_geo", "speed", "service_tier", "iterations")
_encode = msgspec.json.Encoder().encode


class _Payload(Struct, rename={"started": "startTime", "ended": "endTime"}):
    call_type: str
    status: Any = None
    custom_llm_provider: str | None = None
    api_base: str | None = None
    model: str | None = None
    model_parameters: Any = None
    messages: Any = None
    stream: bool | None = None
    end_user: Any = None
    metadata: Any = None
    response: Raw = Raw(b"null")
    started: Any = None
    ended: Any = None


_decode = msgspec.json.Decoder(_Payload, strict=False).decode


def call_of(text: str, place: str | int) -> Call:
    payload = _decode(text)
    response = msgspec.json.decode(with_plain_numbers(bytes(payload.response)))
    response = response if isinstance(response, dict) else {}
    provider = payload.custom_llm_provider or "openai"
    model = (payload.model or "").removeprefix(f"{provider}/")
    if response and provider.startswith(("bedrock", "vertex_ai")):
        response["model"] = model  # These bill by their own id. The reply may have the name that its maker uses.
    path = _path(payload.call_type, response)
    at = read_time(payload.started).seconds
    return Call(
        place=place,
        at=at,
        endpoint=route(path)[0],
        provider=provider,
        key=str(member(payload.metadata, "user_api_key_hash") or ""),
        request=_request(payload, path, model),
        response=_encode(response) if response else b"",
        has_failed=payload.status == "failure",
        seconds=max(read_time(payload.ended).seconds - at, 0) if payload.ended else 0,
        anthropic_usage=_anthropic_usage(response),
        modifiers=modifiers_of(payload.api_base or ""),
    )


def _path(call_type: str, response: Json) -> str:
    if call_type == "anthropic_messages":  # LiteLLM logs most of these replies in OpenAI's form.
        return "messages" if response.get("type") == "message" else "chat/completions"
    if path := _PATHS.get(call_type.removeprefix("a")):
        return path
    raise ValueError(f"calls of the type {call_type[:40]!r} are not proxied")


def _request(payload: _Payload, path: str, model: str) -> bytes:
    parameters = payload.model_parameters if isinstance(payload.model_parameters, dict) else {}
    prompt_field = "input" if path in ("embeddings", "responses") else "messages"
    request = parameters | {"model": model, prompt_field: payload.messages, "stream": bool(payload.stream)}
    if payload.end_user:  # The parameters are the provider's, which seldom have it.
        request |= {"metadata": {"user_id": payload.end_user}} if path == "messages" else {"user": payload.end_user}
    body = _encode(request)
    if not payload.messages or _HIDDEN.search(body):
        raise ValueError("LiteLLM has left out, redacted or cut short its messages")
    return body


def _anthropic_usage(response: Json) -> bytes:
    """Undoes LiteLLM's translation, which counts the cache in the prompt and moves the writes' lifetimes."""
    usage = response.get("usage")
    if not isinstance(usage, dict) or usage.get("cache_creation_input_tokens") is None:
        return b""
    details = usage.get("prompt_tokens_details")
    prompt, written = usage.get("prompt_tokens"), usage["cache_creation_input_tokens"]
    read = usage.get("cache_read_input_tokens") or member(details, "cached_tokens") or 0
    if not (type(prompt) is type(written) is type(read) is int):
        return b""
    original = {name: usage[name] for name in _ANTHROPIC_DETAILS if usage.get(name)} | {
        "input_tokens": max(prompt - read - written, 0),
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": member(details, "cache_creation_token_details"),
        "output_tokens": usage.get("completion_tokens"),
    }
    return _encode({"type": "message", "model": response.get("model"), "usage": original})
