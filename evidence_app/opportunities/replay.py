"""A request as the search for opportunities sees it, and what a cache would have done with a run of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cache_app.providers.lenient_json import without_lone_surrogates
from cache_app.providers.request_body import Json
from cache_app.rules.fingerprint import Sharing
from cache_app.rules.policy import Policy, SampledMode, Scope
from evidence_app.core.worth import Worth
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import ZERO
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Usage

TTLS = (60, 300, 3600, 6 * 3600, 24 * 3600, 7 * 24 * 3600, 30 * 24 * 3600)
MAX_TEXT_BYTES = 256 * 1024
"""A larger request is sampled without its text."""
NOT_RECORDED = Sharing()
"""The `sharing` of an event that was stored without one. Compare it with `is`."""


class Text(Struct, array_like=True, gc=False):
    path: str
    setting: bytes
    """A digest of what must match outside the body."""
    end_users: tuple[str, ...]
    body: bytes
    output_text: str
    draw: float
    model: str = ""
    """The model, where the path named it."""

    def parsed(self) -> Json:
        request: Json = msgspec.json.decode(without_lone_surrogates(self.body))
        return request | {"model": self.model} if self.model else request


class Event(Struct, array_like=True, gc=False):
    at: float
    ended_at: float
    caller: int
    request: bytes
    """Its fingerprint across the keys and end users of its project."""
    usage: Usage | None
    is_storable: bool = True
    is_billed: bool = True
    max_ttl_seconds: int | None = None
    text: Text | None = None
    name: str | int = ""
    """Its row's id, or its line in a log."""
    weight: float = 1
    """How many requests it stands for."""
    usd: Decimal | None = None
    """In place of `usage`, where the price is known and is the same at every hour."""
    sharing: Sharing = NOT_RECORDED


Match = tuple[Event, Event]
"""A request, and the one whose reply it would get."""


def is_served(event: Event, policy: Policy) -> bool:
    """Whether a match for the event would be served. If not, it is a would-hit, and is paid for."""
    return policy.sampled is SampledMode.SERVE or not event.sharing.is_sampled


def is_live(source: Event, at: float, ttl_seconds: float) -> bool:
    """Whether the source's entry is there at `at`. A call in flight counts, as its duplicates would share it."""
    return at < source.ended_at + (
        ttl_seconds if source.max_ttl_seconds is None else min(source.max_ttl_seconds, ttl_seconds)
    )


def replay(
    events: Iterable[Event], policy: Policy, otherwise: Callable[[Event], Event | None] | None = None
) -> list[Match]:
    """The matches that the policy would serve."""
    return [match for match in matches_in(events, policy, otherwise) if is_served(match[0], policy)]


def matches_in(
    events: Iterable[Event], policy: Policy, otherwise: Callable[[Event], Event | None] | None = None
) -> Iterator[Match]:
    """Plays events, in order of time, through an exact cache. `otherwise` is a second tier, asked after a miss."""
    stored: dict[Hashable, Event] = {}
    ttl_seconds, by_key = policy.ttl_seconds, policy.scope is Scope.KEY
    for event in events:
        key = event.request, by_key and event.caller, event.sharing.sole_users(policy.share_across_users) or ()
        source = stored.get(key)
        if source is None or not is_live(source, event.at, ttl_seconds):
            source = otherwise(event) if otherwise else None
        if source is None:
            if event.is_storable:
                stored[key] = event
        elif event.is_billed:
            yield event, source


def newly_matched(matches: Iterable[Match], before: Iterable[Match]) -> Iterator[Event]:
    known = {id(event) for event, _ in before}
    return (event for event, _ in matches if id(event) not in known)


class Pricer:
    def __init__(self, prices: PriceList) -> None:
        self.prices = prices
        self._cost = lru_cache(maxsize=50_000)(self._price)

    def _price(self, usage: Usage) -> Priced | None:
        cost = price(usage, self.prices)
        return replace(cost, charges=[]) if isinstance(cost, Priced) else None

    def cost(self, usage: Usage, at: float) -> Priced | None:
        return self._cost(self.prices.timed(usage, at))

    def worth(self, matches: Iterable[Match]) -> Worth:
        return self.total(
            (event, self.cost(source.usage, event.at) if source.usage else source.usd) for event, source in matches
        )

    @staticmethod
    def total(amounts: Iterable[tuple[Event, Priced | Decimal | None]]) -> Worth:
        seen, requests, unpriced, usd, reported, with_unpriced_fees = 0, 0.0, 0.0, ZERO, 0, 0
        for event, amount in amounts:
            seen, requests = seen + 1, requests + event.weight
            if isinstance(amount, Priced):
                reported += amount.is_reported
                with_unpriced_fees += bool(amount.unpriced_fees)
                amount = amount.usd
            if amount is None:
                unpriced += event.weight
            else:
                usd += amount if event.weight == 1 else amount * Decimal(f"{event.weight:.4g}")
        return Worth(seen, requests, unpriced, usd, reported, with_unpriced_fees)
