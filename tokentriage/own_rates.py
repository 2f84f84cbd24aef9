"""Warns of own rates that no request can meet."""

from collections.abc import Iterable

from cache_app.models import Upstream
from pricing_app.cards import Card


def unmatched_providers(cards: Iterable[Card]) -> list[str]:
    targets = [upstream.target() for upstream in Upstream.objects.all()]
    known = sorted({name.lower() for target in targets for name in (target.name, target.provider)})
    return [
        f"No upstream or provider is named '{provider}', so nothing has its rates. There are: {', '.join(known)}."
        for provider in sorted({card.provider for card in cards if card.own}.difference(known))
    ]
