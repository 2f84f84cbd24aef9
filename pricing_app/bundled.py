"""The price list that ships with the package."""

import hashlib
from importlib.resources import files

from pricing_app.cards import PriceList, write_cards
from pricing_app.importers.files import read_price_file

BUNDLED_NAME = "litellm@2027-01-01#2f9ea8b"


def bundled_cards() -> bytes:
    return files("pricing_app").joinpath("data/bundled.json").read_bytes()


def bundled_with(price_file: bytes | None) -> PriceList:
    """With a file's rates over its own, for use without a database."""
    bundled = PriceList(BUNDLED_NAME, bundled_cards())
    if price_file is None:
        return bundled
    cards = {card.key: card for card in (*bundled, *read_price_file(price_file)[1])}
    return PriceList(
        f"{BUNDLED_NAME} with file#{hashlib.sha256(price_file).hexdigest()[:7]}", write_cards(cards.values())
    )
