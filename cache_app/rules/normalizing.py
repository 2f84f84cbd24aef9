"""Takes out of a request what a rule says to ignore, so that near-identical requests get one key."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import re2

from cache_app.core.entry import MAX_ANSWER_CHARACTERS, Variation
from cache_app.providers.request_body import Json, member, objects, tools_of

VERSION = 1
"""Raise it with any change to what matches or is refused: a licence is measured under one version."""
QUOTES_DIFFERENCE = "answer_quotes_difference"
MAX_SETTINGS = 20
MAX_PATTERN_LENGTH = 500
_MAX_MASKED = 1000
_ESSENTIAL = (
    *("*", "model", "messages", "input", "stream", "stream_options", "encoding_format", "dimensions", "n"),
    *("contents", "content", "requests", "instances", "prompt", "query", "file", "texts", "inputText"),
)
_WHOLE_PROMPT = re.compile(r"(messages|input|contents)\.\*(\.content|\.parts|\.\*)?")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u9fff"
_WORD = re.compile(rf"[^\W\d_{UNSPACED}]+|\d+")
_UNSPACED_PAIR = re.compile(f"(?=([{UNSPACED}]{{2}}))")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\[nrt])+")
_ACCENT = re.compile("[\u0300-\u036f]")
_HUMP = re.compile("(?<=[a-z])(?=[A-Z])")
_THOUSANDS = re.compile(r"(?<=\d)[,.' ](?=\d{3}\b)")
_SHORTEST_PART = 4
_encode = msgspec.json.Encoder().encode


class Normalized(NamedTuple):
    request: Json
    texts: dict[str, str]
    """What was taken out and could be quoted, by its place in the request."""
    settings: dict[str, str]
    """The rest of what was taken out."""

    def variation(self, output_text: str, body: bytes = b"") -> Variation:
        """Finds which of these values the reply quotes. It may echo one outside its answer, so `body` is read too."""
        unescaped = _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), output_text)
        spoken, folded = _words(unescaped), unescaped.casefold()
        quoted = {}
        for place, text in self.texts.items():
            is_whole = (len(text) > 1 and text.casefold() in folded) or (len(text) > 3 and _encode(text) in body)
            if found := sorted(word for word in _words(text) if _is_among(word, spoken)) + [text.casefold()] * is_whole:
                quoted[place] = found
        return Variation(self.texts | self.settings, quoted, output_text[:MAX_ANSWER_CHARACTERS])

    def contradicts(self, stored: Variation) -> bool:
        """Does the stored answer quote anything that this request does not have in the same place?"""
        for place, quoted in stored.quoted.items():
            text = self.texts.get(place, "")
            if not {*_words(text), text.casefold()}.issuperset(quoted):
                return True
        return False


class _TooManyError(Exception):
    pass


@dataclass(frozen=True)
class Normalizer:
    ignore_fields: tuple[str, ...] = ()
    ignore_tool_order: bool = False
    mask_patterns: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.ignore_fields or self.ignore_tool_order or self.mask_patterns)

    def __or__(self, other: "Normalizer") -> "Normalizer":
        return Normalizer(
            tuple(dict.fromkeys(self.ignore_fields + other.ignore_fields)),
            self.ignore_tool_order or other.ignore_tool_order,
            tuple(dict.fromkeys(self.mask_patterns + other.mask_patterns)),
        )

    def spelt_out(self) -> str:
        """The settings as text. Licences' terms and keys hash it, so a new setting may appear only when it is set."""
        return (
            f"Normalizer(ignore_fields={_listed(self.ignore_fields)}, "
            f"ignore_tool_order={'True' if self.ignore_tool_order else 'False'}, "
            f"mask_patterns={_listed(self.mask_patterns)})"
        )

    def apply(self, request: Json) -> Normalized | None:
        """Normalizes the request. None if the patterns mask so much that a match would mean nothing."""
        taken = Normalized({}, {}, {})
        for path in self.ignore_fields:
            request = _without(request, path.split("."), "", taken)
        if self.ignore_tool_order and (in_order := tools_in_order(request)):
            taken.settings["order of tools"] = ", ".join(tool_names(request))
            request = request | in_order
        if self.mask_patterns:
            try:
                request = self._masked(request, "", taken.texts) | {"model": request.get("model")}
            except _TooManyError:
                return None
        return taken._replace(request=request)

    def _masked(self, value: Any, place: str, texts: dict[str, str]) -> Any:
        if type(value) is dict:
            return {name: self._masked(inner, f"{place}{name}.", texts) for name, inner in value.items()}
        if type(value) is list:
            return [self._masked(inner, f"{place}{index}.", texts) for index, inner in enumerate(value)]
        # An encoded file holds any pattern by chance.
        if (
            type(value) is not str
            or place == "model."
            or place.endswith((".data.", ".bytes."))
            or value.startswith("data:")
        ):
            return value
        encoded, kept, position = value.encode(), [], 0
        for start, end in sorted(self._spans(encoded)):
            if start >= position:
                kept.append(encoded[position:start])
                texts[f"{place[:-1]} #{len(kept)}"] = encoded[start:end].decode(errors="replace")
                position = end
        if len(texts) > _MAX_MASKED:
            raise _TooManyError
        # JSON has no bytes, so no request can be written to look like a masked one.
        return [*kept, encoded[position:]] if kept else value

    def _spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        for pattern in map(compiled, self.mask_patterns):
            for count, match in enumerate(pattern.finditer(text)):
                if count > _MAX_MASKED:
                    raise _TooManyError
                start, end = match.span(min(pattern.groups, 1))
                if end > start:
                    yield start, end


def _listed(texts: tuple[str, ...]) -> str:
    return f"({', '.join(map(_quoted, texts))}{',' * (len(texts) == 1)})"


def _quoted(text: str) -> str:
    """Quotes a setting. None holds a control character, so only quotes and backslashes need escapes."""
    quote = '"' if "'" in text and '"' not in text else "'"
    return quote + text.replace("\\", "\\\\").replace(quote, f"\\{quote}") + quote


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> Any:
    """Compiles with RE2, which matches in linear time whatever the pattern."""
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern.encode(), options)


def syntax_problem(pattern: str) -> str:
    try:
        compiled(pattern)
    except re2.error as error:
        return f"It is not an RE2 pattern: {error.args[0].decode(errors='replace')}."
    return ""


def pattern_problem(pattern: str) -> str:
    return syntax_problem(pattern) or ("It matches empty text." if compiled(pattern).fullmatch(b"") else "")


def field_problem(path: str) -> str:
    if not all(path.split(".")) or "[" in path:
        return "Write a field's path, such as temperature or messages.*.name."
    is_essential = path in _ESSENTIAL or _WHOLE_PROMPT.fullmatch(path) or path.startswith(("*.", "stream_options."))
    return "No reply fits a request that differs there." if is_essential else ""


def tool_names(request: Json) -> list[str]:
    """The names of its tools, in their order. Gemini declares several functions within one tool."""
    listed = tools if isinstance(tools := tools_of(request), list) else []
    declared = [[one for field in _DECLARATIONS for one in objects(member(tool, field))] or [tool] for tool in listed]
    return [
        str(member(member(tool, "function") or member(tool, "toolSpec"), "name") or member(tool, "name"))
        for tools in declared
        for tool in tools
    ]


def tools_in_order(request: Json) -> Json:
    """The field that holds its tools, with them sorted. Empty if it has none."""
    if isinstance(tools := request.get("tools"), list):
        return {"tools": sorted(map(_with_declarations_sorted, tools), key=_encode)}
    if isinstance(tools := member(request.get("toolConfig"), "tools"), list):
        return {"toolConfig": request["toolConfig"] | {"tools": sorted(tools, key=_encode)}}
    return {}


def _with_declarations_sorted(tool: Any) -> Any:
    lists = [field for field in _DECLARATIONS if isinstance(member(tool, field), list)]
    return tool | {field: sorted(tool[field], key=_encode) for field in lists} if lists else tool


def _without(value: Any, path: list[str], place: str, taken: Normalized) -> Any:
    step, *rest = path
    if type(value) is list and rest:
        return [
            _without(inner, rest, f"{place}{index}.", taken) if step in ("*", str(index)) else inner
            for index, inner in enumerate(value)
        ]
    if type(value) is not dict:
        return value
    kept = {}
    for name, inner in value.items():
        if step not in ("*", name):
            kept[name] = inner
        elif rest:
            kept[name] = _without(inner, rest, f"{place}{name}.", taken)
        else:
            _take(inner, place + name, taken)
    return kept


def _take(value: Any, place: str, taken: Normalized) -> None:
    if type(value) is str:
        taken.texts[place] = value
    elif type(value) is dict or (type(value) is list and len(value) <= _MAX_MASKED):
        for name, inner in value.items() if type(value) is dict else enumerate(value):
            _take(inner, f"{place}.{name}", taken)
    else:
        # A number inside the prompt can be quoted. A parameter, which the model never reads, cannot.
        (taken.texts if "." in place else taken.settings)[place] = _encode(value).decode()


def _words(text: str) -> set[str]:
    """The text's words, without accents, case or grouping. A script without spaces gives pairs of characters."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    spellings = f"{_HUMP.sub(' ', plain)} {_THOUSANDS.sub('', plain)}".casefold()
    return {word.lstrip("0") or "0" for word in _WORD.findall(spellings)} | set(_UNSPACED_PAIR.findall(plain))


def _is_among(word: str, spoken: set[str]) -> bool:
    """Is the word, or its start or end, among these? As "Alice" for alicesmith, or a card's last four digits."""
    sizes = range(_SHORTEST_PART, min(len(word), 32))
    return word in spoken or any(word[:size] in spoken or word[-size:] in spoken for size in sizes)


def have_words_in_common(one: str, other: str) -> bool:
    words = _words(one), _words(other)
    return len(words[0] & words[1]) * 5 >= min(map(len, words))
