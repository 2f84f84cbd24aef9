"""Reads the usage object of OpenAI's endpoints and of the servers that imitate them."""

from decimal import Decimal
from typing import Any

from cache_app.providers.dialect import Json, is_name
from cache_app.providers.needs import member
from pricing_app.usage import STANDARD, Tariff, Tokens, Usage

_STANDARD_TIERS = ("default", "auto", "standard", "on_demand")
_MAX_COUNT = 2**31 // 8  # A row adds up to eight buckets in 32 bits.
_XAI_TICK = Decimal("1E-10")


def count(holder: Any, field: str) -> int:
    """Any detail can be missing or null. A count that is no count is an error, not a zero."""
    value = holder.get(field) if holder else None
    if value is None:
        return 0
    if type(value) not in (int, float) or not 0 <= value < _MAX_COUNT:
        raise ValueError(f"{field} is not a token count")
    return int(value)


def served(tariff: Tariff, model: Any, tier: Any, **more: Any) -> Tariff:
    """The tariff as the reply reports it, which is what the provider bills."""
    return Tariff(
        tariff.upstream,
        tariff.provider,
        model if is_name(model) else tariff.model,
        tariff.requested_model,
        tier if is_name(tier) and tier not in _STANDARD_TIERS else STANDARD,
        **more,
    )


def search_fee(context_size: Any) -> str:
    return f"web_search_{context_size}" if context_size in ("low", "high") else "web_search"


def read_usage(usage: Json | None, tariff: Tariff, model: Any, tier: Any, fees: dict[str, int]) -> Usage | None:
    if not usage:
        return None
    prompt, completion = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    if usage.get(f"{prompt}_tokens") is None:
        return None
    if size := usage.get("search_context_size"):  # Perplexity charges each request for its search.
        fees = {search_fee(size): 1} | fees
    charged = tuple(sorted((tool, calls) for tool, calls in fees.items() if calls)) if fees else ()
    tariff = served(tariff, model, tier or usage.get("service_tier"), fees=charged)
    return Usage(tariff, _tokens(usage, prompt, completion), _reported_usd(usage))


def _tokens(usage: Json, prompt_name: str, completion_name: str) -> Tokens:
    prompt, completion = count(usage, f"{prompt_name}_tokens"), count(usage, f"{completion_name}_tokens")
    inputs, outputs = usage.get(f"{prompt_name}_tokens_details"), usage.get(f"{completion_name}_tokens_details")
    audio_input, reasoning = count(inputs, "audio_tokens"), count(outputs, "reasoning_tokens")

    # Mistral leaves audio out of the prompt count; Gemini and xAI leave thinking out of the completion count.
    uncounted = count(usage, "total_tokens") - prompt - completion
    if uncounted > 0 and uncounted == audio_input:
        prompt += uncounted
    elif uncounted > 0 and usage.get(f"{completion_name}_tokens") is not None:
        completion, reasoning = completion + uncounted, max(reasoning, uncounted)

    # Some servers report details that add up to more than their total, so each takes only what is left.
    cached = count(inputs, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    read = min(cached or count(usage, "num_cached_tokens"), prompt)
    written = min(count(inputs, "cache_write_tokens"), prompt - read)
    written_long = written and min(count(member(inputs, "cache_write_tokens_details"), "ttl_12h_tokens"), written)
    audio_input = min(audio_input, prompt - read - written)
    reasoning = min(reasoning, completion)
    audio_output = min(count(outputs, "audio_tokens"), completion - reasoning)
    return Tokens(
        prompt - read - written - audio_input,
        read,
        written - written_long,
        written_long,
        audio_input,
        completion - reasoning - audio_output,
        reasoning,
        audio_output,
    )


def _reported_usd(usage: Json) -> Decimal | None:
    cost, unit = usage.get("cost"), Decimal(1)
    if cost is None:
        cost, unit = usage.get("cost_in_usd_ticks"), _XAI_TICK
    elif isinstance(cost, dict):
        cost = cost.get("total_cost")
    return Decimal(str(cost)) * unit if type(cost) in (int, float) else None
