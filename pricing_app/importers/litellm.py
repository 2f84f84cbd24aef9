"""Reads LiteLLM's `model_prices_and_context_window.json`."""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Context, Decimal
from typing import Any
from zoneinfo import ZoneInfo

from pricing_app.core.cards import PER_REQUEST_FEE, Band, Card, Period, Tiers, TimeWindow
from pricing_app.core.money import ZERO, digits
from pricing_app.core.names import VERTEX
from pricing_app.core.proportions import scaled
from pricing_app.core.usage import (
    AUDIO_SECOND,
    BATCH,
    CACHED_AUDIO,
    CHARACTER,
    FEDRAMP,
    IMAGE,
    IMAGE_INPUT,
    IMAGE_OUTPUT,
    PARTS,
    REGIONAL,
    SEARCH_UNIT,
    STANDARD,
    VIDEO_INPUT,
    billed_as,
)
from pricing_app.importers import PriceFileError
from pricing_app.importers.corrections import corrected

ListEntry = dict[str, Any]

_NOT_MODELS = ("sample_spec", "fallback_generalizations")
_MODES = ("chat", "responses", "completion", "embedding", "moderation", None)
_UNIT_FEES = {
    "rerank": (SEARCH_UNIT, "input_cost_per_query"),
    "audio_transcription": (AUDIO_SECOND, "input_cost_per_second"),
    "audio_speech": (CHARACTER, "input_cost_per_character"),
    "image_generation": (IMAGE, "output_cost_per_image"),
}
"""The modes that may be billed by something other than tokens, each with that unit and its field."""
_IMAGE_SERVERS = ("openai", "azure", "azure_ai", "together_ai", "recraft", "aiml")
"""Those that take OpenAI's requests for images. The list has hundreds of models that the proxy cannot call."""
_BUCKETS = {
    "input_cost_per_token": "input",
    "cache_read_input_token_cost": "cache_read",
    "cache_creation_input_token_cost": "cache_write",
    "cache_creation_input_token_cost_above_1hr": "cache_write_long",
    "cache_creation_input_token_cost_above_12hr": "cache_write_long",
    "input_cost_per_audio_token": "audio_input",
    "output_cost_per_token": "output",
    "output_cost_per_reasoning_token": "reasoning",
    "output_cost_per_audio_token": "audio_output",
    "input_cost_per_image_token": IMAGE_INPUT,
    "input_cost_per_video_token": VIDEO_INPUT,
    "output_cost_per_image_token": IMAGE_OUTPUT,
    "cache_read_input_audio_token_cost": CACHED_AUDIO,
}
_DEARER_THAN_TEXT = ("cache_write", "cache_write_long", "audio_input", "audio_output")
_RATE_FIELD = re.compile(
    rf"({'|'.join(_BUCKETS)})(?:_above_(\d{{1,6}})k_tokens)?(?:_(flex|priority|ultrafast|balanced|batch)(?:es)?)?"
)
_REGIONAL_FIELD = re.compile(r"regional_(endpoint|processing)_uplift_multiplier(_\w+)?")
_SEARCH_FEES = {"low": "web_search_low", "medium": "web_search", "high": "web_search_high"}
_HOURS = re.compile(r"([01]\d|2[0-4]):([0-5]\d)-([01]\d|2[0-4]):([0-5]\d)")
# The list was written from floats: 4.0000000000000003e-07 means 4e-07.
_FLOAT_DIGITS = Context(prec=15)
_SMALLEST, _LARGEST = Decimal("1E-20"), Decimal("1E+8")


def read_litellm(content: str | bytes) -> list[Card]:
    try:
        entries = json.loads(content, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise PriceFileError(f"The price list is not valid JSON: {error}") from error
    if not isinstance(entries, dict):
        raise PriceFileError("A LiteLLM price list is a JSON object with one entry for each model.")
    cards: dict[str, Card] = {}
    for name in entries:
        if name in _NOT_MODELS:
            continue
        try:
            card = _card(name, _with_aliases_resolved(name, entries))
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError) as error:
            raise PriceFileError(f"Entry '{name}' is malformed: {error}") from error
        # `<provider>/<model>` wins over a bare `<model>`.
        if card and (card.key not in cards or name != card.model):
            cards[card.key] = corrected(card)
    if not cards:
        raise PriceFileError("The file prices no model that can be proxied. Is it a LiteLLM price list?")
    return list(cards.values())


def _with_aliases_resolved(name: str, entries: dict[str, Any]) -> ListEntry:
    merged: ListEntry = {}
    seen = set()
    while name in entries and name not in seen:
        seen.add(name)
        if not isinstance(entries[name], dict):
            raise ValueError("it is not a JSON object")
        merged = entries[name] | merged
        name = entries[name].get("alias_of")
    return merged


def _card(name: str, entry: ListEntry) -> Card | None:
    if entry.get("mode") not in (*_MODES, *_UNIT_FEES):
        return None
    tiers, unit_fee = _tiers(entry), _unit_fee(entry)
    if unit_fee and tiers and not any(tiers[STANDARD][0].usd_per_mtok.values()):
        tiers = {}  # The zeros say that it is not billed by the token, and not that tokens are free.
    if not (tiers or unit_fee or "code_interpreter_cost_per_session" in entry):
        return None
    provider = entry.get("litellm_provider")
    if not isinstance(provider, str) or not provider:
        raise ValueError("it has no litellm_provider")
    if not f"{provider}{name}".isprintable():
        raise ValueError("its name holds a control character")
    return Card(
        provider=provider,
        model=name.removeprefix(f"{provider.replace('azure_text', 'azure')}/"),
        tiers=tiers,
        usd_per_call=_fees(entry) | unit_fee,
        multipliers=_multipliers(provider, entry) if tiers or unit_fee else {},
        periods=_periods(entry),
        max_input_tokens=_count(entry.get("max_input_tokens")),
        max_output_tokens=_count(entry.get("max_output_tokens")),
        prompt_cache_min_tokens=_count(entry.get("prompt_cache_min_tokens")),
    )


def _tiers(entry: ListEntry) -> Tiers:
    rates: dict[str, dict[int, dict[str, Decimal]]] = defaultdict(lambda: defaultdict(dict))
    ranges = [(int(_number("range", part["range"][0])), part) for part in entry.get("tiered_pricing") or ()]
    for floor, part in [(0, entry), *ranges]:
        for field, value in part.items():
            if value is not None and (match := _RATE_FIELD.fullmatch(field)):
                base, thousands, tier = match.groups()
                above = int(thousands) * 1000 if thousands else floor
                rates[tier or STANDARD][above][_BUCKETS[base]] = _number(field, value, scale=1_000_000)
    for tier, bands in rates.items():
        for band in bands.values():
            if entry.get("mode") in ("embedding", "rerank"):
                band.setdefault("output", ZERO)
            elif tier == STANDARD and IMAGE_OUTPUT in band:  # It writes nothing else.
                band.setdefault("output", band[IMAGE_OUTPUT])
    if not rates or not {"input", "output"} <= rates[STANDARD][0].keys():
        return {}
    for tier in rates.keys() - {STANDARD}:
        for above, band in rates[tier].items():
            _fill_in(band, rates[STANDARD].get(above, {}), (*PARTS, *_DEARER_THAN_TEXT) if tier == BATCH else PARTS)
    # A tier that lacks a long-context band gets an empty one: unpriced there, not billed at the short rate.
    floors = sorted(rates[STANDARD])
    return {
        tier: tuple(Band(bands[above], above) for above in sorted({*floors, *bands})) for tier, bands in rates.items()
    }


def _fill_in(band: dict[str, Decimal], standard: dict[str, Decimal], items: Iterable[str]) -> None:
    """Gives a tier the rates that only the standard one lists, in proportion. At the rate of text they would be low."""
    if "output" not in band and IMAGE_OUTPUT in band:
        band["output"] = band[IMAGE_OUTPUT]
    for item in items:
        plain = billed_as(PARTS.get(item, item))
        if item in standard and plain in band and plain in standard:
            band.setdefault(item, scaled(standard[item], band[plain], standard[plain]))


def _unit_fee(entry: ListEntry) -> dict[str, Decimal]:
    unit, field = _UNIT_FEES.get(entry.get("mode", ""), ("", ""))
    if unit == IMAGE:
        varies = any("_per_pixel" in name or name.startswith(f"{field}_") for name in entry)
        if varies or entry.get("litellm_provider") not in _IMAGE_SERVERS:
            return {}
    return {unit: _number(field, entry[field])} if entry.get(field) else {}


def _fees(entry: ListEntry) -> dict[str, Decimal]:
    searches = entry.get("search_context_cost_per_query") or {}
    found = {fee: searches.get(f"search_context_size_{size}") for size, fee in _SEARCH_FEES.items()}
    found["maps_search"] = entry.get("google_maps_grounding_cost_per_query")
    found[PER_REQUEST_FEE] = entry.get("input_cost_per_request") or entry.get("code_interpreter_cost_per_session")
    return {fee: _number(fee, value) for fee, value in found.items() if value is not None}


def _multipliers(provider: str, entry: ListEntry) -> dict[str, Decimal]:
    specific = entry.get("provider_specific_entry") or {}
    found = {name: specific.get(name) for name in ("fast", "us")} | {FEDRAMP: entry.get("fedramp_uplift_multiplier")}
    uplifts = {_number(field, value) for field, value in entry.items() if _REGIONAL_FIELD.fullmatch(field) and value}
    if len(uplifts) == 1:  # Were regions to differ, one figure would be wrong for some of them.
        found[REGIONAL] = uplifts.pop()
    elif not uplifts and (provider == "openai" or provider.startswith(VERTEX)):
        found[REGIONAL] = 1  # The list covers these providers' uplifts, which older models do not have.
    return {name: _number(name, value) for name, value in found.items() if value is not None}


def _periods(entry: ListEntry) -> tuple[Period, ...]:
    """Lists the periods in the order that they are tried: off-peak, then the latest announced change first."""
    periods = []
    if off_peak := entry.get("off_peak_pricing"):
        # Interned, since msgspec omits a default only if it is the same object.
        zone = sys.intern(ZoneInfo(off_peak.get("weekday_timezone", "UTC")).key)
        windows = tuple(window for part in off_peak.get("windows") or [off_peak] for window in _windows(part, zone))
        periods.append(Period("off_peak", _tiers(entry | off_peak), windows=windows))
    changes = {
        datetime.fromisoformat(change["effective_at"]).astimezone(UTC): change
        for change in entry.get("scheduled_pricing") or ()
    }
    for starts in sorted(changes, reverse=True):
        periods.append(Period(f"from_{starts:%Y-%m-%d}", _tiers(entry | changes[starts]), starts=starts))
    return tuple(periods)


def _windows(part: ListEntry, zone: str) -> list[TimeWindow]:
    windows = []
    for hours in [part["hours_utc"]] if isinstance(part["hours_utc"], str) else part["hours_utc"]:
        if not (match := _HOURS.fullmatch(hours)):
            raise ValueError(f"hours_utc is '{hours}', not HH:MM-HH:MM")
        start_hour, start_minute, end_hour, end_minute = map(int, match.groups())
        weekdays = tuple(int(day) for day in part.get("weekdays", ()))
        windows.append(TimeWindow(start_hour * 60 + start_minute, end_hour * 60 + end_minute, weekdays, zone))
    return windows


def _number(field: str, value: Any, scale: int = 1) -> Decimal:
    if type(value) not in (int, Decimal):
        raise ValueError(f"{field} is {value!r}, not a number")
    if value != 0 and not _SMALLEST <= value <= _LARGEST:
        raise ValueError(f"{field} is {value}, which is {'negative' if value < 0 else 'out of range'}")
    return Decimal(digits(_FLOAT_DIGITS.create_decimal(value) * scale))


def _count(value: Any) -> int | None:
    return int(value) if type(value) in (int, Decimal) and 0 < value < 10**9 else None
