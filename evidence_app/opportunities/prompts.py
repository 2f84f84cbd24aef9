"""Sorts sampled requests into those that seem to be made from one template."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from cache_app.providers import DIALECTS
from cache_app.providers.request_body import INSTRUCTION_FIELDS, Json, is_instruction, member, role_of
from cache_app.rules.normalizing import tool_names
from cache_app.rules.template import last_question, texts_of
from evidence_app.opportunities.replay import Event

MIN_REQUESTS = 6
_MAX_TEXTS = 30
_CHECKED = 300
_USUAL_QUESTION = 160


class Prompt(NamedTuple):
    event: Event
    texts: list[str]
    """Those that a template may fill in. The user's last message is at the end."""
    message_parts: int
    has_tool_results: bool


def clusters_of(events: Sequence[Event]) -> list[list[Prompt]]:
    groups: dict[Hashable, list[Prompt]] = defaultdict(list)
    for event in events:
        if event.text and (prompt := _prompt_of(event, request := event.text.parsed())):
            tools = sorted(tool_names(request))
            groups[event.text.path, request.get("model"), *tools, len(prompt.texts), *prompt[2:]].append(prompt)
    return [cluster for group in groups.values() for cluster in _by_opening(group)]


def _prompt_of(event: Event, request: Json) -> Prompt | None:
    assert event.text
    dialect = DIALECTS[event.text.path]
    if not (asked := last_question(dialect, request)) or not (message := texts_of(asked[1])):
        return None
    before, _, after = asked
    instructions = [{"content": member(given := request.get(field), "parts") or given} for field in INSTRUCTION_FIELDS]
    instructions += filter(is_instruction, before + after)
    # Context may have a message of its own, just before the question.
    just_before = takewhile(lambda turn: role_of(turn) == "user", reversed(before))
    texts = _with_runs_joined([text for turn in (*instructions, *just_before) for text in texts_of(turn)])
    message = _with_runs_joined(message)
    if len(texts + message) > _MAX_TEXTS:
        return None
    return Prompt(event, texts + message, len(message), any(map(dialect.tool_turn, after)))


def _opening(text: str) -> str:
    return re.sub(r"\d+", "0", re.split("[\n:]", text[:20])[0])


def _with_runs_joined(texts: list[str]) -> list[str]:
    """Joins texts in a row that open alike, as they do where each passage has a message of its own."""
    return ["\n\n".join(run) for _, run in groupby(texts, _opening)]


def _by_opening(prompts: list[Prompt], place: int = 0) -> Iterator[list[Prompt]]:
    """Tells apart the templates of one model by how their texts open, where most open in a way that many do."""
    if place == len(prompts[0].texts):
        yield prompts
        return
    is_message = place >= len(prompts[0].texts) - prompts[0].message_parts
    alike: dict[str | None, list[Prompt]] = defaultdict(list)
    repeats = Counter(prompt.texts[place] for prompt in prompts)
    for prompt in prompts:
        text = prompt.texts[place]
        is_fixed = repeats[text] > max(MIN_REQUESTS, len(prompts) / 10)
        may_be_a_question = is_message and len(text) < _USUAL_QUESTION
        alike[None if may_be_a_question else text if is_fixed else _opening(text)].append(prompt)
    others = [prompt.texts[place][40:] for prompt in prompts[:_CHECKED]]
    clusters, rest = [], []
    for cluster in alike.values():
        # The best passage's opening is further down in other texts, and a template's is not.
        start = cluster[0].texts[place][:40]
        if len(cluster) >= MIN_REQUESTS and not (len(start) == 40 and any(start in text for text in others)):
            clusters.append(cluster)
        else:
            rest += cluster
    if is_message and len(rest) > 0.2 * len(prompts):  # They open with the question, and some questions are popular.
        clusters, rest = [], prompts
    for cluster in filter(None, (*clusters, rest)):
        yield from _by_opening(cluster, place + 1)
