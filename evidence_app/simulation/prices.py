"""The prices that a simulation uses, with no database."""

import hashlib

from pricing_app.bundled import BUNDLED_NAME, bundled_cards
from pricing_app.cards import PriceList, write_cards
from pricing_app.importers.files import read_price_file


def bundled_with(price_file: bytes | None) -> PriceList:
    """A file's rates go over the bundled ones."""
    bundled = PriceList(BUNDLED_NAME, bundled_cards())
    if price_file is None:
        return bundled
    cards = {card.key: card for card in (*bundled, *read_price_file(price_file)[1])}
    return PriceList(
        f"{BUNDLED_NAME} with file#{hashlib.sha256(price_file).hexdigest()[:7]}", write_cards(cards.values())
    )
