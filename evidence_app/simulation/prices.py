"""The prices that a simulation uses, with no database."""

import hashlib

from pricing_app.core.cards import write_cards
from pricing_app.core.contracts import laid_over
from pricing_app.core.price_list import PriceList
from pricing_app.importers.detect import read_price_file
from pricing_app.importers.plausibility import KnownNames, doubts
from pricing_app.snapshots.bundled import BUNDLED_NAME, bundled_cards


def bundled_with(price_file: bytes | None) -> tuple[PriceList, list[str]]:
    """Lays a file's rates over the bundled ones. Also returns the doubts that an import would raise."""
    bundled = PriceList(BUNDLED_NAME, bundled_cards())
    if price_file is None:
        return bundled, []
    given = read_price_file(price_file)
    name = f"{BUNDLED_NAME} with file#{hashlib.sha256(price_file).hexdigest()[:7]}"
    doubted = [doubt for card in given.cards if card.own for doubt in doubts(card, bundled, KnownNames())]
    return PriceList(name, write_cards(laid_over(bundled, given.cards))), given.doubts + doubted
