"""Says how two requests differ, and which rule setting would make them match."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from difflib import SequenceMatcher
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from cache_app.providers.dialect import Dialect
from cache_app.providers.request_body import INSTRUCTION_FIELDS, PROMPT_FIELDS, Json, is_instruction, member, turns_of
from cache_app.rules.normalizing import Normalizer, field_problem, tool_names, tools_in_order

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_WEEKDAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*"
_DAY = rf"(?:\d\d?[./-]\d\d?[./-]\d{{2,4}}|(?:\d\d? {_MONTH}|{_MONTH} +\d\d?(?:st|nd|rd|th)?)(?:,? \d{{4}})?)"
# In the order that they are tried. Both Python and RE2 must read them.
VOLATILE = {
    "a timestamp": r"\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?",
    "a date and time": rf"\b(?:(?:{_WEEKDAY},? )?{_DAY},? (?:at )?{_CLOCK}(?: ?[AP]M)?|\d{{8}}[T_-]\d{{6}})",
    "a time of day": rf"\b{_CLOCK}(?: ?[AP]M)?\b",
    "a Unix time": r"\b1\d{9}(?:\d{3}){0,3}(?:\.\d+)?\b",
    "a UUID": r"\b[0-9a-fA-F]{8}-(?:[0-9a-fA-F]{4}-){3}[0-9a-fA-F]{12}\b",
    "a request id": r"(?i)\b(?:(?:request|trace|correlation)[ _-]?id\W{1,4}|req_)([\w-]{4,})",
    "a random id": r"\b(?:[0-9a-f]{16,64}|[0-7][0-9A-HJKMNP-TV-Z]{25})\b",
}
_VOLATILE = {name: re.compile(pattern) for name, pattern in VOLATILE.items()}
_TOKEN = re.compile(r"\w+|\W")
_LEAD_IN = re.compile(r"\w[^\n.!?]{5,}$")
_MAX_VALUE_LENGTH = 64
_VALUE = rf'(?:[^\n.,;!?()<>"]|\.\w){{1,{_MAX_VALUE_LENGTH}}}'
_SHOWN = 120
_MAX_TOKENS = 400
_PROMPT_FIELDS = (*PROMPT_FIELDS, "prompt")
_SETTINGS = ("generationConfig", "generation_config", "inferenceConfig", "textGenerationConfig")

# Nobody is invited to ignore a field that changes what a right answer is, asks for another draw, or names the asker.
_NEVER_IGNORED = re.compile(
    r"response_?(format|mime_?type|(json_?)?schema|modalities)|text|tool_?(choice|config)|output_?config|functions"
    r"|documents|voice|language|size|(speech|image)_?config|additionalModelRequestFields"
    r"|temperature|top_?[pk]|min_p|(random_)?seed|candidate_?count"
    r"|(end_?)?(user|customer)(_?id)?|safety_identifier",
    re.IGNORECASE,
)


class MissCause(StrEnum):
    TTL = "ttl"
    SCOPE = "scope"
    SHADOW = "shadow"
    SAMPLED = "sampled"
    END_USERS = "end_users"
    VOLATILE_TEXT = "volatile_text"
    PERSONAL_TEXT = "personal_text"
    TOOL_ORDER = "tool_order"
    PARAMETER = "parameter"
    VOLATILE_PREFIX = "volatile_prefix"
    UNMARKED_PREFIX = "unmarked_prefix"
    RETRIEVED_CONTEXT = "retrieved_context"
    OTHER = "other"


class Difference(NamedTuple):
    cause: MissCause
    place: str
    what: str
    """Describes the difference without quoting the request, so that any role may read it."""
    earlier: str
    later: str
    remedy: Normalizer | None = None


def differences(earlier: Json, later: Json, dialect: Dialect) -> Iterator[Difference]:
    for field in sorted((earlier.keys() | later.keys()) - dialect.ignored_fields):
        old, new = earlier.get(field), later.get(field)
        if old == new:
            continue
        if field == "tools" or (field == "toolConfig" and member(old, "tools") != member(new, "tools")):
            yield _of_tools(earlier, later)
        elif field in _SETTINGS:
            yield from _of_settings(field, old, new)
        elif field not in _PROMPT_FIELDS:
            yield _of_field(field, field, old, new)
        elif field in INSTRUCTION_FIELDS or not (isinstance(old, list) and isinstance(new, list)):
            yield from _of_content(field, old, new, is_question=field not in INSTRUCTION_FIELDS)
        elif len(old) != len(new):
            yield Difference(MissCause.OTHER, field, "the number of turns", str(len(old)), str(len(new)))
        else:
            for index, pair in enumerate(zip(turns_of(earlier), turns_of(later), strict=False)):
                yield from _of_content(f"{field}.{index}", *pair, is_question=not is_instruction(pair[1]))


def _of_settings(field: str, old: Any, new: Any) -> Iterator[Difference]:
    """Gemini and Bedrock keep their parameters in one object."""
    for name in sorted({name for settings in (old, new) if isinstance(settings, dict) for name in settings}):
        if member(old, name) != member(new, name):
            yield _of_field(f"{field}.{name}", f"{field}.{name}", member(old, name), member(new, name))


def _of_tools(earlier: Json, later: Json) -> Difference:
    names = [", ".join(tool_names(request))[:_SHOWN] for request in (earlier, later)]
    if _json(tools_in_order(earlier)) == _json(tools_in_order(later)):
        remedy = Normalizer(ignore_tool_order=True)
        return Difference(MissCause.TOOL_ORDER, "tools", "the order of the tools", names[0], names[1], remedy)
    return Difference(MissCause.OTHER, "tools", "the tools", names[0], names[1])


def _of_field(place: str, path: str, old: Any, new: Any, cause: MissCause = MissCause.PARAMETER) -> Difference:
    is_fixed = field_problem(path) or _NEVER_IGNORED.fullmatch(path.rpartition(".")[2])
    remedy = None if is_fixed else Normalizer(ignore_fields=(path,))
    return Difference(cause, place, f"the field {path[:60]}", _json(old)[:_SHOWN], _json(new)[:_SHOWN], remedy)


def _of_content(place: str, old: Any, new: Any, *, is_question: bool) -> Iterator[Difference]:
    if old == new:
        return
    if isinstance(old, str) and isinstance(new, str):
        yield from _of_text(place, old, new, is_question)
    elif isinstance(old, dict) and isinstance(new, dict):
        for name in sorted(old.keys() | new.keys()):
            if name == "name" and "role" in new and old.get(name) != new.get(name):
                path = f"{place.partition('.')[0]}.*.name"
                yield _of_field(f"{place}.name", path, old.get(name), new.get(name), MissCause.PERSONAL_TEXT)
            else:
                yield from _of_content(f"{place}.{name}", old.get(name), new.get(name), is_question=is_question)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _of_content(f"{place}.{index}", *pair, is_question=is_question)
    else:
        yield Difference(MissCause.OTHER, place, "the content", _json(old)[:_SHOWN], _json(new)[:_SHOWN])


def _of_text(place: str, old: str, new: str, is_question: bool) -> Iterator[Difference]:
    where = "a message" if is_question else "the system prompt"
    start, end = _unchanged_ends(old, new)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    # In a question, an id or an hour is likely what is being asked about.
    for name, pattern in list(_VOLATILE.items())[: 1 if is_question else None]:
        before, after = pattern.findall(old), pattern.findall(new)
        if len(before) == len(after) and before != after:
            shown = next(pair for pair in zip(before, after, strict=True) if pair[0] != pair[1])
            remedy = Normalizer(mask_patterns=(VOLATILE[name],))
            yield Difference(MissCause.VOLATILE_TEXT, place, f"{name} in {where}", shown[0], shown[1], remedy)
            old, new = pattern.sub("\n", old), pattern.sub("\n", new)
            if old == new:
                return
    slots = [] if is_question else list(_slots(place, old, new))
    if 0 < len(slots) <= 3 and all(slots):
        yield from filter(None, slots)
    else:
        start = max(common_prefix_length(old, new) - 20, 0)
        yield Difference(MissCause.OTHER, place, f"the text of {where}", old[start:][:_SHOWN], new[start:][:_SHOWN])


def _unchanged_ends(old: str, new: str) -> tuple[int, int]:
    """Returns how much to cut from the start and the end, leaving 100 characters around the change."""
    start = common_prefix_length(old, new)
    return max(start - 100, 0), max(len(_common_suffix(old[start:], new[start:])) - 100, 0)


def common_prefix_length(old: str, new: str) -> int:
    """Bisects, since comparing a long prompt a character at a time is slow."""
    lengths = range(1, min(len(old), len(new)) + 1)
    return bisect_left(lengths, True, key=lambda length: old[:length] != new[:length])


def _common_suffix(old: str, new: str) -> str:
    return old[len(old) - common_prefix_length(old[::-1], new[::-1]) :]


def _slots(place: str, old: str, new: str) -> Iterator[Difference | None]:
    """Yields each short value that is filled into a template, such as a user's name, and None for any other change."""
    old_lines, new_lines = old.split("\n"), new.split("\n")
    if len(old_lines) != len(new_lines):
        yield None
        return
    for old_line, new_line in zip(old_lines, new_lines, strict=True):
        before, after = _TOKEN.findall(old_line), _TOKEN.findall(new_line)
        if before != after and max(len(before), len(after)) > _MAX_TOKENS:
            yield None
        elif before != after:
            changes = SequenceMatcher(str.isspace, before, after, autojunk=False).get_opcodes()
            covered = 0
            for kind, old_start, _, new_start, _ in changes:
                if kind != "equal" and old_start >= covered:
                    values = [_up_to_stop("".join(tokens)) for tokens in (before[old_start:], after[new_start:])]
                    covered = old_start + len(_TOKEN.findall(values[0]))
                    yield _slot(place, "".join(before[:old_start]), values)


def _up_to_stop(text: str) -> str:
    return value[0] if (value := re.match(_VALUE, text)) else ""


def _slot(place: str, head: str, values: list[str]) -> Difference | None:
    """Builds a mask that finds the value by the words before it or, at the start of a line, by those after it."""
    if not all(0 < len(value) < _MAX_VALUE_LENGTH for value in values):
        return None
    if lead_in := _LEAD_IN.search(" ".join(head.split(" ")[-5:])):
        pattern = f"{escaped(lead_in[0][-60:])}({_VALUE})"
    elif not head and (rest := re.search(r" .{6,}", _common_suffix(*values))):
        pattern = f"(?m)^(.{{1,{_MAX_VALUE_LENGTH}}}?){escaped(rest[0])}"
        values = [value.removesuffix(rest[0]) for value in values]
    else:
        return None
    what = "a name or another short value in the system prompt"
    return Difference(MissCause.PERSONAL_TEXT, place, what, values[0], values[1], Normalizer(mask_patterns=(pattern,)))


def escaped(text: str) -> str:
    """The text as an RE2 pattern that can be printed on one line."""
    literal = re.sub(r"([\\^$.|?*+()\[\]{}])", r"\\\1", text).replace("\n", r"\n")
    return "".join(one if one.isprintable() else rf"\x{{{ord(one):x}}}" for one in literal)


def _json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
