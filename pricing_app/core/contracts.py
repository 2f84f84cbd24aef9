"""Keeps the operator's terms for a model in order: on any day, at most one own card holds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, timedelta

from msgspec.structs import replace

from pricing_app.core.cards import Card, card_key

DAY = timedelta(days=1)


def boundaries(cards: Iterable[Card]) -> list[date]:
    """The days on which one of the cards starts to hold, or has just ended."""
    ends = ((card.effective_from, card.effective_to and card.effective_to + DAY) for card in cards)
    return sorted({day for pair in ends for day in pair if day})


def laid_over(earlier: Iterable[Card], given: Iterable[Card]) -> list[Card]:
    """Each given card takes its days from the others for its model. The same terms with an earlier end stop there."""
    by_model: dict[str, list[Card]] = defaultdict(list)
    for card in earlier:
        by_model[card_key(card.own, card.provider, card.model)].append(card)
    for card in sorted(given, key=lambda card: card.days):
        others = by_model[card_key(card.own, card.provider, card.model)]
        others[:] = [*(part for other in others for part in _outside(other, card)), card]
    return [card for cards in by_model.values() for card in cards]


def _outside(old: Card, new: Card) -> Iterator[Card]:
    (old_first, old_last), (first, last) = old.days, new.days
    if old_first < first:
        yield replace(old, effective_to=min(old_last, first - DAY))
    is_ended = old.holds_on(last) and replace(old, effective_from=new.effective_from, effective_to=last) == new
    if old_last > last and not is_ended:
        yield replace(old, effective_from=max(old_first, last + DAY))
