"""Projects what the provider's own prompt cache could take off the calls that are forwarded."""

from collections.abc import Iterable, Iterator
from decimal import Decimal

import msgspec
from msgspec.structs import replace

from cache_app.providers import DIALECTS
from cache_app.providers.anthropic import cache_control
from cache_app.providers.anthropic.cache_control import LIFETIME_SECONDS, USUAL_MIN_TOKENS, Recurrence
from cache_app.providers.request_body import INSTRUCTION_FIELDS, prefix_of, turns_of
from cache_app.rules.normalizing import Normalizer
from evidence_app.opportunities.replay import Event, Pricer, Text
from pricing_app.core.usage import Usage

Gain = tuple[Event, Decimal | None]
_OPENAI_STEP = 128
_encode = msgspec.json.Encoder().encode


def _with_sample_clock(events: Iterable[Event]) -> Iterator[tuple[Event, Text, Usage, float]]:
    """Yields usable events with a clock slowed by the sampling rate, since a sample spreads a prefix's uses apart."""
    clock, last = 0.0, None
    for event in events:
        clock, last = clock + (event.at - (last or event.at)) / event.weight, event.at
        if event.text and event.usage and event.usage.tokens.prompt and not event.usage.tariff.side_calls:
            yield event, event.text, event.usage, clock


def _gain(event: Event, usage: Usage, pricer: Pricer, read: int, written: int) -> Gain:
    rest = usage.tokens.prompt - usage.tokens.audio_input - read - written
    tokens = replace(usage.tokens, input=max(rest, 0), cache_read=read, cache_write=written, cache_write_long=0)
    paid, projected = pricer.cost(usage, event.at), pricer.cost(Usage(usage.tariff, tokens), event.at)
    return event, paid.usd - projected.usd if paid and projected and not paid.is_reported else None


def _min_tokens(usage: Usage, pricer: Pricer) -> int:
    card = pricer.prices.card_for(usage.tariff)
    return (card and card.prompt_cache_min_tokens) or USUAL_MIN_TOKENS


def _tokens_per_byte(usage: Usage, request: dict) -> float:
    prompt = [request.get(field) for field in ("tools", "toolConfig", *INSTRUCTION_FIELDS)] + turns_of(request)
    return usage.tokens.prompt / max(sum(len(_encode(part)) for part in prompt if part), 1)


def gains_from_cache_control(forwarded: Iterable[Event], pricer: Pricer) -> Iterator[Gain]:
    """Adds cache_control to each call as the rule would, and bills it by Anthropic's rules, lost writes included."""
    recurrence, touched = Recurrence(), dict[bytes, float]()
    for event, text, usage, now in _with_sample_clock(forwarded):
        takes_marks = DIALECTS[text.path].takes_cache_control and not cache_control.has_marks(text.body)
        if not takes_marks or usage.tokens.input < usage.tokens.prompt:
            continue
        request, min_tokens = text.parsed(), _min_tokens(usage, pricer)
        if not (found := cache_control.boundaries(request, usage.tariff.upstream)):
            continue
        scale = _tokens_per_byte(usage, request)
        marks = [mark for mark in recurrence.worth_marking(found, now, min_tokens) if mark.size * scale >= min_tokens]
        if marks:
            warm = [one for one in found if one.size <= marks[-1].size and now < touched.get(one.digest, now)]
            read = int(warm[-1].size * scale) if warm else 0
            touched.update((one.digest, now + LIFETIME_SECONDS) for one in marks + warm[-1:])
            yield _gain(event, usage, pricer, read, int(marks[-1].size * scale) - read)


def gains_from_steady_prefix(forwarded: Iterable[Event], volatile: Normalizer, pricer: Pricer) -> Iterator[Gain]:
    """Projects the discount on calls whose tools and instructions recur, but for what `volatile` takes out."""
    exact_until, steady_until = dict[int, float](), dict[int, float]()
    for event, text, usage, now in _with_sample_clock(forwarded):
        request = text.parsed()
        prefix = prefix_of(request)
        if len(encoded := _encode(prefix)) < USUAL_MIN_TOKENS or not (steady := volatile.apply(prefix)):
            continue
        tokens = min(int(len(encoded) * _tokens_per_byte(usage, request)), usage.tokens.prompt)
        if not DIALECTS[text.path].takes_cache_control:
            tokens -= tokens % _OPENAI_STEP
        exact_key, steady_key = (hash((usage.tariff.model, content)) for content in (encoded, _encode(steady.request)))
        is_blocked = now < steady_until.get(steady_key, now) and now >= exact_until.get(exact_key, now)
        exact_until[exact_key] = steady_until[steady_key] = now + LIFETIME_SECONDS
        if is_blocked and tokens >= _min_tokens(usage, pricer) and tokens > usage.tokens.cache_read * 1.1:
            yield _gain(event, usage, pricer, tokens, 0)
