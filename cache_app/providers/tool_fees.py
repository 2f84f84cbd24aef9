"""Counts the server tools that carry a fee, in a response's items or ahead of a call."""

from collections import Counter
from typing import Any

from cache_app.providers.request_body import Json, member, objects
from cache_app.providers.usage import TOOL_COUNTS, count

_CHARGED_ITEMS = {"file_search_call": "file_search", "image_generation_call": "image_generation"}
_LARGER_CONTAINERS = ("4g", "16g", "64g")
_LIKELY_SEARCHES = 5


def response_fees(
    response: Json, items: list[Json], tools: list[Json], named_containers: list[str], *, is_continued: bool
) -> dict[str, int]:
    """Tool uses in the output items of a response, unless its usage counts the tools itself, as xAI's does."""
    if any(member(response.get("usage"), block) for block in (*TOOL_COUNTS, "num_server_side_tools_used")):
        return {}
    fees = Counter(_CHARGED_ITEMS[item["type"]] for item in items if item.get("type") in _CHARGED_ITEMS)
    is_preview = any(str(tool.get("type")).startswith("web_search_preview") for tool in tools)
    fees["web_search_preview" if is_preview else "web_search"] = _searches(response, items)
    # A container is billed once, by the request that starts it.
    started = {container_of(item): item.get("type") for item in items}
    for container, kind in started.items():
        if container and container not in named_containers:
            fee = _container_fee(tools, "environment" if kind == "shell_call" else "container")
            # A later turn takes over the container of an earlier one if it still runs, and no field says so.
            fees["container_maybe_reused" if is_continued else fee] += 1
    return fees


def container_of(item: Json) -> Any:
    """The id of a code interpreter's or a hosted shell's container."""
    return item.get("container_id") or member(item.get("environment"), "container_id")


def _container_fee(tools: list[Json], field: str) -> str:
    sizes = [member(tool.get(field), "memory_limit") for tool in tools]
    return next((f"container_{size}" for size in sizes if size in _LARGER_CONTAINERS), "container")


def _searches(response: Json, items: list[Json]) -> int:
    """Counts the billed web searches. Opening a page, or looking within one, is free."""
    reported = member(response.get("tool_usage"), "web_search")
    if reported and response.get("usage"):  # A stream's first events have it too, as 0.
        return count(reported, "num_requests")
    return sum(
        item.get("type") == "web_search_call" and member(item.get("action"), "type") in ("search", None)
        for item in items
    )


def likely_fees(request: Json) -> tuple[tuple[str, int], ...]:
    tools, fees = list(objects(request.get("tools"))), {}
    for kind in (str(tool.get("type")) for tool in tools):
        if kind in ("code_interpreter", "shell"):
            fees[_container_fee(tools, "environment" if kind == "shell" else "container")] = 1
        elif kind.startswith(("web_search", "file_search")):
            fees["file_search" if kind == "file_search" else "web_search"] = _LIKELY_SEARCHES
    return tuple(sorted(fees.items()))
