"""Tells a request's question from its retrieved context, by a rule's patterns. All else is left to be compared."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from cache_app.providers.dialect import Dialect, PassageList, Question, ToolTurn, split_content
from cache_app.providers.request_body import PROMPT_FIELDS, Json, content_field, content_of, member, role_of
from cache_app.rules.captures import Span, captures
from cache_app.rules.passages import split

MAX_PASSAGES = 2000
MAX_CONTEXT_BYTES = 2**20
_PROMPT_FIELDS = frozenset((*PROMPT_FIELDS, "documents"))
_TEXT_FIELDS = frozenset(("content", "parts", "text", "output", "source"))
_QUESTION, _CONTEXT = "question", "context"
_WITH_A_DIGIT = re.compile(r"\b[^\W\d]*\d\w*")
_WORD = re.compile(rb"[\w\x80-\xff]")
_MIN_REPEATED = 8
"""A question this long is looked for elsewhere in its prompt, since some templates have it twice."""


class TooMuchContextError(Exception):
    pass


@dataclass(frozen=True)
class Template:
    question_pattern: str = ""
    context_patterns: tuple[str, ...] = ()
    context_in_tool_results: bool = False

    def split(self, dialect: Dialect, request: Json) -> Question | None:
        """Returns None if the request has no question that may be matched. Raises past the limits of size."""
        if not (asked := last_question(dialect, request)):
            return None
        before, turn, after = asked
        rounds = [tools for later in after if (tools := dialect.tool_turn(later))]
        if rounds and not self.context_in_tool_results:
            return None
        texts, attachments = split_content(content_of(turn))
        reading = _Reading(self, texts)
        kept = [later for later in after if not dialect.tool_turn(later)]
        rest = {
            name: reading.without_context(value) if name in _PROMPT_FIELDS else value
            for name, value in (request | {dialect.turns_field: before}).items()
        }
        own = turn | {content_field(turn): [reading.question_message(), reading.without_context(attachments)]}
        ending = [own, reading.without_context(kept), reading.without_results(rounds)]
        # With no context, as in an agent's first step, the conditions are those for any bare question.
        if reading.passages is None and not dialect.question(request):
            return None
        settings = self.question_pattern, self.context_patterns
        rest[dialect.turns_field] = [settings, rest[dialect.turns_field], *ending]
        return Question(reading.question.decode(errors="replace").strip(), rest, reading.passages, reading.lists)


def last_question(dialect: Dialect, request: Json) -> tuple[list[Any], Json, list[Any]] | None:
    """Splits the conversation at the user's last message. One that brings a tool's result is not the user's."""
    turns = request.get(dialect.turns_field)
    turns = [{"role": "user", "content": turns}] if isinstance(turns, str) else turns
    for position in reversed(range(len(turns) if isinstance(turns, list) else 0)):
        assert turns
        if role_of(turn := turns[position]) == "user" and not dialect.tool_turn(turn):
            return turns[:position], turn, turns[position + 1 :]
    return None


def texts_of(turn: Json) -> list[str]:
    return split_content(content_of(turn))[0]


class _Reading:
    """Takes the question and the context out of one request. What is left is in bytes, which no JSON can imitate."""

    def __init__(self, template: Template, message: list[str]) -> None:
        self.passages: list[bytes] | None = None
        self.lists: list[PassageList] = []
        self._counts: dict[str, int] = {}
        self._template, self._size = template, 0
        self._message = list(map(_encoded, message))
        self._place, self._span = self._find_question()
        self.question = b"" if self._place is None else self._message[self._place][slice(*self._span)].strip()

    def _find_question(self) -> tuple[int | None, Span]:
        if self._template.question_pattern:
            for place in reversed(range(len(self._message))):
                for _, group in captures(self._template.question_pattern, self._message[place]):
                    return place, group
        return None, (0, 0)

    def question_message(self) -> list[Any]:
        """Takes both out of the user's last message. Where no pattern finds the question, it is what is not context."""
        bare: list[bytes] = []

        def cut(place: int) -> list[Any]:
            if not (pieces := self._cut(self._message[place], self._span if place == self._place else None)):
                bare.append(self._message[place])
            return pieces or ([] if self._place is None else [self._message[place]])

        left = self._each(cut, range(len(self._message)))
        if self._place is not None:
            return left
        if bare:
            self.question = b"\n".join(bare)
            return left
        self.question = b"\n".join(piece for pieces in left for piece in pieces if isinstance(piece, bytes))
        return [piece for pieces in left for piece in pieces if not isinstance(piece, bytes)]

    def without_context(self, value: Any) -> Any:
        if type(value) is str:
            return self._cut(_encoded(value), None) or value
        if type(value) is list:
            return self._each(self.without_context, value)
        if type(value) is not dict or member(value.get("citations"), "enabled"):  # A citation names a position.
            return value
        fields = {"data"} if value.get("type") == "text" and "data" in value else _TEXT_FIELDS
        return {name: self.without_context(inner) if name in fields else inner for name, inner in value.items()}

    def _each(self, take_out: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Where each passage has a message or a part of its own, the run of them is one list, of any length."""
        kept: list[Any] = []
        for item in items:
            lists = len(self.lists)
            rest = take_out(item)
            if kept and rest == kept[-1] and 0 < lists == len(self.lists) - 1:
                self.lists[-2:] = [PassageList(self.lists[-2].size + self.lists[-1].size)]
            else:
                kept.append(rest)
        return kept

    def _cut(self, text: bytes, question: Span | None) -> list[Any]:
        """Returns the text in pieces, with a mark for each thing taken out. Empty if nothing was."""
        cuts, wrappers = [(*question, _QUESTION)] if question else [], set()
        for pattern in self._template.context_patterns:
            found = self._matches(pattern, text, question)
            if found:
                self._add_list([text[slice(*group)] for _, group in found])
            for whole, group in found:
                number = self._counts[pattern] = self._counts.get(pattern, 0) + 1
                cuts.append((*whole, _CONTEXT))
                # What the pattern matched around its group must be identical, but for the passages' numbering.
                lead_in = re.sub(rb"(?<!\d)%d(?!\d)" % number, b"#", text[whole[0] : group[0]], count=1)
                wrappers.add((lead_in, text[group[1] : whole[1]]))
        pieces: list[Any] = []
        position = 0
        for start, end, mark in sorted(cuts):
            between = text[position:start]
            if not (pieces[-1:] == [mark] and not _WORD.search(between)):
                pieces += [*self._without_question(between), mark]
            position = max(position, end)
        return [*pieces, *self._without_question(text[position:]), sorted(wrappers)] if cuts else []

    @staticmethod
    def _matches(pattern: str, text: bytes, question: Span | None) -> list[tuple[Span, Span]]:
        """Finds the span of each match and of its group, cut back to one side of the question."""
        found = []
        for count, (whole, group) in enumerate(captures(pattern, text)):
            if count > MAX_PASSAGES:
                raise TooMuchContextError
            if question:
                low, high = (0, question[0]) if group[0] < question[0] else (question[1], len(text))
                whole, group = ((max(start, low), min(end, high)) for start, end in (whole, group))
            if group[0] <= group[1]:
                found.append((whole, group))
        return found

    def _without_question(self, text: bytes) -> list[Any]:
        if self._place is None or len(self.question) < _MIN_REPEATED:
            return [text]
        return [text.split(self.question)]

    def without_results(self, rounds: list[ToolTurn]) -> list[Any]:
        """Takes tools' results as context. Their names stay, and any number in a call that the question lacks."""
        calls = [call for tools in rounds for call in tools.calls]
        echoes = {value for _, arguments in calls for value in _values_of(arguments)}
        for tools in rounds:
            for result in tools.results:
                self._add_list(list(map(_encoded, result)), echoes)
        asked = set(_WITH_A_DIGIT.findall(self.question.decode(errors="replace").lower()))
        numbers = {found for value in echoes for found in _WITH_A_DIGIT.findall(value.lower())} - asked
        names = {str(name) for name, _ in calls}
        return [sorted(names), sorted(numbers), [part for tools in rounds for part in tools.rest]]

    def _add_list(self, blocks: list[bytes], echoes: Collection[str] = ()) -> None:
        passages, is_loose = split(blocks, echoes)
        self.lists.append(PassageList(len(passages), is_loose))
        self.passages = (self.passages or []) + passages
        self._size += sum(map(len, passages))
        if len(self.passages) > MAX_PASSAGES or self._size > MAX_CONTEXT_BYTES:
            raise TooMuchContextError


def _encoded(text: str) -> bytes:
    if len(text) > MAX_CONTEXT_BYTES:  # Before any pattern is run over it.
        raise TooMuchContextError
    return text.encode()


def _values_of(arguments: Any) -> list[str]:
    try:
        arguments = msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return [arguments]
    return [str(value) for value in (arguments.values() if isinstance(arguments, dict) else [arguments])]
