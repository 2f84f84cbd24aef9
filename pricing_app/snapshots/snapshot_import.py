"""Makes a new snapshot from a price file and the current snapshot."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

from django.utils import timezone
from msgspec.structs import replace

from pricing_app.core.cards import RULES, Card, write_cards
from pricing_app.core.contracts import laid_over
from pricing_app.core.price_list import PriceList
from pricing_app.importers import PriceFileError
from pricing_app.importers.detect import read_price_file
from pricing_app.importers.plausibility import KnownNames, doubts
from pricing_app.importers.tool_fees import TOOL_CARDS
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store

_MAX_DOUBTS_SHOWN = 10


class ImplausibleRatesError(PriceFileError):
    """The rates look wrong. Nothing is imported until someone confirms them."""

    def __init__(self, found: list[str]) -> None:
        more = [f"And {len(found) - _MAX_DOUBTS_SHOWN} more."] if len(found) > _MAX_DOUBTS_SHOWN else []
        super().__init__("\n".join(["These rates look implausible.", *found[:_MAX_DOUBTS_SHOWN], *more]))


@dataclass(frozen=True)
class Draft:
    """The prices that a file would give. Own rates, and models that have left the list, are carried over."""

    source: str
    file_digest: str
    given: list[Card]
    """The cards that were in the file."""
    cards: list[Card]
    current: PriceList

    @cached_property
    def stored(self) -> bytes:
        return write_cards(self.cards)

    @cached_property
    def prices(self) -> PriceList:
        return PriceList(f"file#{self.file_digest[:7]}", self.stored)

    def save(self, file_name: str = "", by: str = "") -> Snapshot:
        """Makes it a snapshot, without activating it."""
        if unchanged := Snapshot.objects.defer("cards").filter(pk=self.current.snapshot_id, cards=self.stored).first():
            return unchanged
        fields = {
            "cards": self.stored,
            "model_count": len(self.cards),
            "source_digest": self.file_digest,
            "file_name": "".join(filter(str.isprintable, file_name))[:255],
            "imported_by": by[:255],
            "list_name": _last_list(self.current) if self.source == "own" else "",
        }
        # One file, imported twice in a day over different snapshots, gives different prices and needs another name.
        of_cards = hashlib.sha256(self.stored).hexdigest()
        for digest in (self.file_digest[:7], of_cards[:7], of_cards):
            snapshot, _ = Snapshot.objects.get_or_create(
                name=f"{self.source}@{timezone.now():%Y-%m-%d}#{digest}", defaults=fields
            )
            if bytes(snapshot.cards) == self.stored and snapshot.rules == RULES:
                break
        return snapshot


def draft_of(
    content: bytes, *, confirmed: bool = False, replace_own: bool = False, known: KnownNames | None = None
) -> Draft:
    is_list, given, found = read_price_file(content)
    current = snapshot_store.current()
    before = {card.key: card for card in current}
    if not confirmed:
        changed = [card for card in given if before.get(card.key) != card]
        found += [doubt for card in changed for doubt in doubts(card, current, known or KnownNames())]
        if found:
            raise ImplausibleRatesError(found)
    cards = [card for card in before.values() if not (card.own and replace_own)]
    if is_list:
        origin = _last_list(current)
        carried = (card if card.own or card.carried_from else replace(card, carried_from=origin) for card in cards)
        cards = laid_over(carried, TOOL_CARDS)
    digest = hashlib.sha256(content).hexdigest()
    return Draft("litellm" if is_list else "own", digest, given, laid_over(cards, given), current)


def _last_list(current: PriceList) -> str:
    """Names the snapshot in which the current list prices arrived."""
    snapshot = Snapshot.objects.defer("cards").get(pk=current.snapshot_id)
    return snapshot.list_name or snapshot.name
