"""Estimates token counts by arithmetic, with no vocabulary. docs/usage.md has the method and its measured error."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from cache_app.providers.request_body import PROMPT_FIELDS, member, objects, tools_of
from pricing_app.core.usage import Tokens

# Each piece is about one token: a word or part of a long one, three digits, a few marks, a run of spaces.
_PIECE = re.compile(
    r" ?+[A-Z]?+[a-z]{1,10}| ?[A-Z]{1,3}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}\n*|\s+(?!\S)"
    r"| ?[\u00c0-\u1fff]{1,4}|[\u2e80-\ud7ff]{1,2}|.",
    re.DOTALL,
)
_WINDOW_CHARS = 128
ROUGH_WINDOW_CHARS = 32
"""For a reservation, which every call makes and the real usage soon replaces."""
_MIN_WINDOWS, _MAX_WINDOWS = 8, 48


class _Family(NamedTuple):
    """How a family of models counts, and the tokens that its provider adds unseen."""

    per_piece: float = 0.97
    per_schema_key: float = -3.4
    """Most models are shown a function's signature, which is shorter than its JSON schema."""
    prompt: int = 3
    turn: int = 4
    tool_prompt: int = 22
    format_prompt: int = 22
    thinking_prompt: int = 0
    tool_call: int = 7
    reply: int = 1
    page: int = 500
    server_tool_prompt: int = 300
    search: int = 4000
    """The results of one web search, which the model reads as input."""


_CLAUDE = _Family(
    per_piece=1.1,
    per_schema_key=-1,
    tool_prompt=510,
    format_prompt=130,
    thinking_prompt=29,
    tool_call=34,
    reply=3,
    page=1600,
    server_tool_prompt=1600,
    search=8000,
)
_FAMILIES = {
    r"claude-([23]|[a-z]+-4(?![-.][7-9](?!\d)))": _CLAUDE,
    r"claude": _CLAUDE._replace(per_piece=1.45),  # The tokenizer changed with Opus 4.7.
    r"gpt-oss": _Family(prompt=65, reply=9),
    r"gpt-[5-9]|(^|/)o\d": _Family(prompt=2, reply=4, server_tool_prompt=4000),
    r"grok": _Family(prompt=185, tool_prompt=60),
    r"deepseek": _Family(prompt=0, tool_prompt=270, per_schema_key=0, tool_call=30),
    r"gemini": _Family(prompt=0, turn=1, per_schema_key=-1, tool_prompt=4),
    r"nova-2": _Family(prompt=42, turn=1, tool_prompt=830),
    r"nova": _Family(prompt=0, turn=1, tool_prompt=380),
    r"llama": _Family(prompt=33),
}
MAX_PROMPT_TOKENS = 10_000_000
"""No model takes more, and a row's counts must fit in 32 bits."""
_IMAGE_TOKENS, _LOW_DETAIL_IMAGE_TOKENS = 1100, 85
# These are characters of base64.
_AUDIO_CHARS_PER_TOKEN = 4000
_PAGE_CHARS = 70_000
_ENCRYPTED_CHARS_PER_TOKEN, _OPENAI_ENVELOPE_CHARS = 6, 1000
_UNSEEN_REASONING_TOKENS = 200

_SERVER_TOOLS = ("web_search", "web_fetch", "file_search", "code_interpreter", "code_execution")
_PROMPT_FIELDS = (*PROMPT_FIELDS, "prompt", "suffix")
_SCHEMA_FIELDS = ("response_format", "text", "output_config", "output_format")
_PLAIN_TURN = frozenset(("role", "content"))
_FURTHER_FIELDS = frozenset(("thinking", "tools", "toolConfig", "functions", *_SCHEMA_FIELDS))
_NOT_READ_BY_MODEL = frozenset(
    ("type", "role", "id", "call_id", "tool_call_id", "tool_use_id", "status", "cache_control", "signature")
) | {"annotations", "citations", "logprobs", "reasoning_details", "extra_content", "media_type", "phase"}
_NOT_READ_BY_MODEL |= {"thoughtSignature", "thought_signature", "toolUseId", "cachePoint", "redactedContent", "model"}
_IMAGES = frozenset(("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"))
_RECORDINGS = frozenset(("input_audio", "audio_url", "video_url", "input_video", "audio", "video"))
_DOCUMENTS = frozenset(("document", "document_url", "file", "input_file"))
_TYPE_FIELDS = frozenset(("image", "document", "audio", "video", "inlineData", "inline_data", "inputImage"))
"""Gemini's and Bedrock's parts have no `type`, but a field that is named for it."""
_encode = msgspec.json.Encoder().encode


def prompt_tokens(request: dict[str, Any], window_chars: int = _WINDOW_CHARS) -> int:
    """Estimates the input of a request that holds a prompt or a conversation."""
    family = _family(str(request.get("model")))
    prompt = _Prompt(family)
    for field in _PROMPT_FIELDS:
        if field in request:
            prompt.add(request[field])
    turns = request.get("messages") or request.get("input") or request.get("contents")
    turn_count = (len(turns) if type(turns) is list else 1) + bool(request.get("instructions"))
    tokens = prompt.tokens(window_chars) + family.prompt + family.turn * turn_count
    if _FURTHER_FIELDS.isdisjoint(request):
        return tokens
    if member(request.get("thinking"), "type") == "enabled":
        tokens += family.thinking_prompt
    if tools := list(objects(tools_of(request) or request.get("functions"))):
        tokens += family.tool_prompt + _schema_tokens([tool for tool in tools if not tool.get("defer_loading")], family)
        if any(str(tool.get("type")).startswith(_SERVER_TOOLS) for tool in tools):
            tokens += family.server_tool_prompt
    for field in _SCHEMA_FIELDS:
        given = request.get(field)
        shape = member(given, "format") or member(given, "json_schema") or given
        if schema := member(shape, "schema"):
            tokens += family.format_prompt + _schema_tokens(schema, family)
    return tokens


def text_tokens(texts: Any) -> int:
    """Estimates a text, or the texts and other parts that a value holds, with no turns around them."""
    prompt = _Prompt(_Family())
    prompt.add(texts)
    return prompt.tokens()


def search_tokens(searches: int, model: str) -> int:
    return searches * _family(model).search


class Output(msgspec.Struct):
    """What a model has been seen to generate."""

    written: list[str] = []
    thought: list[str] = []
    tool_calls: int = 0
    hidden_reasoning_tokens: int = 0

    def add_hidden_reasoning(self, encrypted: Any) -> None:
        """Counts reasoning that is not shown. Its encrypted form, if that is sent, gives away its length."""
        tokens = _encrypted_tokens(encrypted) if type(encrypted) is str else _UNSEEN_REASONING_TOKENS
        self.hidden_reasoning_tokens += tokens

    def tokens(self, model: str) -> Tokens:
        family = _family(model)
        written, thought = (round(_pieces("".join(texts)) * family.per_piece) for texts in (self.written, self.thought))
        framing = self.tool_calls * family.tool_call + (family.reply if written or thought else 0)
        return Tokens(output=written + framing, reasoning=max(thought, self.hidden_reasoning_tokens))


class _Prompt:
    """Gathers the text that the model reads, and counts the rest as it goes."""

    def __init__(self, family: _Family) -> None:
        self._family = family
        self._texts: list[str] = []
        self._other_tokens = 0
        self._reasoning_tokens = 0

    def tokens(self, window_chars: int = _WINDOW_CHARS) -> int:
        text_tokens = round(_pieces(" ".join(self._texts), window_chars) * self._family.per_piece)
        return min(text_tokens + self._other_tokens + self._reasoning_tokens, MAX_PROMPT_TOKENS)

    def add(self, value: Any) -> None:
        if type(value) is str:
            self._texts.append(value)
        elif type(value) is dict:
            self._add_part(value)
        elif type(value) is list and value and type(value[0]) is int:
            self._other_tokens += len(value)
        elif type(value) is list:
            for item in value:
                text = item["content"] if type(item) is dict and item.keys() == _PLAIN_TURN else None
                if type(text) is str and not (self._reasoning_tokens or text.startswith("data:")):
                    self._texts.append(text)  # Most turns are such, and need no search.
                else:
                    self.add(item)

    def _add_part(self, part: dict[str, Any]) -> None:
        kind = part.get("type")
        if type(kind) is not str:
            kind = "" if _TYPE_FIELDS.isdisjoint(part) else _type_of(part)
        if kind in _IMAGES:
            is_low = "low" in (part.get("detail"), member(part.get("image_url"), "detail"))
            self._other_tokens += _LOW_DETAIL_IMAGE_TOKENS if is_low else _IMAGE_TOKENS
        elif kind in _RECORDINGS:
            self._other_tokens += _longest_string(part) // _AUDIO_CHARS_PER_TOKEN
        elif kind in _DOCUMENTS and member(part.get("source"), "type") not in ("text", "content"):
            self._other_tokens += self._family.page * (1 + _longest_string(part) // _PAGE_CHARS)
        elif kind == "reasoning" and type(part.get("encrypted_content")) is str:
            self._reasoning_tokens += _encrypted_tokens(part["encrypted_content"])
        else:
            if kind == "tool_use":
                self._other_tokens += self._family.tool_call
            elif part.get("role") == "user":  # The reasoning behind earlier answers is dropped.
                self._reasoning_tokens = 0
            self._add_fields(part, is_encrypted=kind == "redacted_thinking")

    def _add_fields(self, part: dict[str, Any], *, is_encrypted: bool) -> None:
        for field, inner in part.items():
            if field in _NOT_READ_BY_MODEL:
                continue
            if type(inner) is not str:
                self.add(_encode(inner).decode() if field == "input" else inner)
            elif is_encrypted or field == "encrypted_content":
                self._other_tokens += _encrypted_tokens(inner)
            elif inner.startswith("data:") and ";base64," in inner[:100]:  # In a kind of part that we do not know.
                self._other_tokens += _IMAGE_TOKENS
            else:
                self._texts.append(inner)


def _type_of(part: dict[str, Any]) -> str:
    field = min(_TYPE_FIELDS.intersection(part))
    media_type = str(member(part[field], "mimeType") or member(part[field], "mime_type") or field)
    return next((kind for kind in ("image", "audio", "video") if kind in media_type.lower()), "document")


def _schema_tokens(schema: Any, family: _Family) -> int:
    text = _encode(schema).decode()
    return max(round(_pieces(text) * family.per_piece + text.count('":') * family.per_schema_key), 0)


def _encrypted_tokens(encrypted: str) -> int:
    envelope = _OPENAI_ENVELOPE_CHARS if encrypted.startswith("gAAAA") else 0
    return max(len(encrypted) - envelope, 0) // _ENCRYPTED_CHARS_PER_TOKEN


def _longest_string(part: dict[str, Any]) -> int:
    """The length of a part's base64, under whichever name its format gives that."""
    within = map(_longest_string, objects(list(part.values())))
    return max([0, *within, *(len(value) for value in part.values() if type(value) is str)])


def _pieces(text: str, window_chars: int = _WINDOW_CHARS) -> float:
    """Counts token-sized pieces. A long text is sampled in evenly spaced windows, which bounds the time taken."""
    if (length := len(text)) <= _MIN_WINDOWS * window_chars:
        return _PIECE.subn("", text)[1]
    windows = min(max(length // (16 * _WINDOW_CHARS), _MIN_WINDOWS), _MAX_WINDOWS)
    last = length - window_chars
    sample = "".join([text[(at := n // (windows - 1)) : at + window_chars] for n in range(0, last * windows, last)])
    return _PIECE.subn("", sample)[1] * length / len(sample)


@lru_cache(maxsize=256)
def _family(model: str) -> _Family:
    return next((family for name, family in _FAMILIES.items() if re.search(name, model.lower())), _Family())
