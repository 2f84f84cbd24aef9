"""Reads Gemini's `usageMetadata`, and the fees for grounding."""

import re
from typing import Any

from cache_app.providers.gemini.fields import given
from cache_app.providers.request_body import Json, objects
from cache_app.providers.usage import count, plain_name, served, unknown_counts
from pricing_app.core.usage import CACHED_AUDIO, IMAGE_INPUT, IMAGE_OUTPUT, VIDEO_INPUT, Tariff, Tokens, Usage

_KNOWN = dict.fromkeys(
    (
        *("promptTokenCount", "cachedContentTokenCount", "toolUsePromptTokenCount", "candidatesTokenCount"),
        *("thoughtsTokenCount", "totalTokenCount", "trafficType", "serviceTier", "promptTokenDetails"),
        *("promptTokensDetails", "cacheTokensDetails", "toolUsePromptTokensDetails", "candidatesTokensDetails"),
    )
)
# Google's older clients ask for enums as numbers.
_IMAGE, _VIDEO, _AUDIO = ("IMAGE", 2), ("VIDEO", 3), ("AUDIO", 4)
_STANDARD_TRAFFIC = (None, 0, 1, "ON_DEMAND", "TRAFFIC_TYPE_UNSPECIFIED", "unspecified")
_BILLS_EACH_PROMPT = re.compile(r"gemini-(live-)?[12]\b")
"""Later models bill each search that they make."""


def read_usage(usage: Json, tariff: Tariff, model: Any, fees: dict[str, int]) -> Usage:
    prompt, written = count(usage, "promptTokenCount"), count(usage, "candidatesTokenCount")
    fetched, thought = count(usage, "toolUsePromptTokenCount"), count(usage, "thoughtsTokenCount")
    if thought and prompt + written + fetched == count(usage, "totalTokenCount"):  # Then the candidates include them.
        thought = min(thought, written)
        written -= thought
    cached = min(count(usage, "cachedContentTokenCount"), prompt)
    cached_audio = min(_of(usage, "cacheTokensDetails", _AUDIO), cached)
    heard = min(max(_of(usage, "promptTokensDetails", _AUDIO) - cached_audio, 0), prompt - cached)
    spoken = min(_of(usage, "candidatesTokensDetails", _AUDIO), written)
    drawn = min(_of(usage, "candidatesTokensDetails", _IMAGE), written - spoken)
    if "web_search" in fees:  # The fee covers what the search fetched.
        fetched = 0
    tokens = Tokens(prompt - cached - heard + fetched, cached, 0, 0, heard, written - spoken, thought, spoken)
    parts = {CACHED_AUDIO: cached_audio, IMAGE_OUTPUT: drawn}
    return Usage(served(tariff, model, _tier(usage), unknown_counts(usage, _KNOWN), fees | parts), tokens)


def read_embedding_usage(usage: Json, tariff: Tariff) -> Usage:
    """Unlike a model that generates, an embedder has other rates for images and video than for text."""
    details = "promptTokensDetails" if "promptTokensDetails" in usage else "promptTokenDetails"
    left = total = count(usage, "promptTokenCount", "totalTokenCount")
    left -= (heard := min(_of(usage, details, _AUDIO), left))
    left -= (seen := min(_of(usage, details, _IMAGE), left))
    parts = {IMAGE_INPUT: seen, VIDEO_INPUT: min(_of(usage, details, _VIDEO), left)}
    return Usage(served(tariff, None, _tier(usage), fees=parts), Tokens(total - heard, audio_input=heard))


def _of(usage: Json, details: str, modality: tuple[str, int]) -> int:
    if details not in usage:
        return 0
    return sum(count(part, "tokenCount") for part in objects(usage[details]) if part.get("modality") in modality)


def _tier(usage: Json) -> str | None:
    traffic = usage.get("trafficType") or usage.get("serviceTier")
    if traffic in _STANDARD_TRAFFIC:
        return None
    return (
        plain_name(f"traffic_type_{traffic}" if type(traffic) is int else str(traffic))
        .lower()
        .removeprefix("on_demand_")
    )


def grounding_fees(groundings: list[Json], request: Json, model: str) -> dict[str, int]:
    """Counts the searches. Google's file search has no fee, and a tool that has no listed one stays unpriced."""
    if not groundings:
        return {}
    tools = list(objects(request.get("tools")))
    searches = len({query for one in groundings for query in one.get("webSearchQueries") or () if query})
    lookups = len({query for one in groundings for query in one.get("retrievalQueries") or () if query})
    has_places = any("maps" in chunk for one in groundings for chunk in objects(one.get("groundingChunks")))
    has_pages = any("web" in chunk for one in groundings for chunk in objects(one.get("groundingChunks")))
    fees = {}
    if has_places:
        fees["maps_search"] = max(lookups, searches * (not has_pages), 1)
    if searches and (has_pages or not has_places):
        is_googles = any(
            given(tool, name) is not None for tool in tools for name in ("googleSearch", "googleSearchRetrieval")
        )
        fees["web_search" if is_googles or not tools else "other_search"] = searches
    if lookups and any(tool.get("retrieval") for tool in tools):
        fees["retrieval"] = 1
    return dict.fromkeys(fees, 1) if _BILLS_EACH_PROMPT.search(model) else fees
