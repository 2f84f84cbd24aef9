"""Checks what a file of own rates says besides its rates: its currency, and anything else that could change them."""

import re
from collections.abc import Iterator

from pricing_app.importers import PriceFileError

_CURRENCY = re.compile("(billing|pricing|price)?(currency(code)?|ccy)")
_START = re.compile("(effective|valid)(from|date)?|from|start(s|date)?")
_END = re.compile("(effective|valid)(to|until)|to|until|end(s|date)?|expir(es|y|ydate)")
_REMARK = re.compile(
    "notes?|comments?|remarks?|description|source|owner|contract|reference|ref|id|index|row|unnamed\\d*"
)
_DOLLARS = ("usd", "us$", "$", "us dollar", "us dollars")
_OTHER_UNITS = re.compile(
    r"[€£¥₹]|\b(eur(os?)?|gbp|jpy|cny|rmb|inr|cad|aud|chf|cents)\b"
    r"|(per|/) ?(1 ?k|1[,. ]?000(?![,. ]?000)|thousand|token)\b",
    re.IGNORECASE,
)


def is_term(name: str) -> bool:
    """Whether a heading, reduced to lower-case letters and digits, names a currency."""
    return bool(_CURRENCY.fullmatch(name))


def date_column(name: str) -> str | None:
    return "effective_from" if _START.fullmatch(name) else "effective_to" if _END.fullmatch(name) else None


def column_doubts(name: str, heading: str, cells: dict[int, str]) -> Iterator[str]:
    """Checks the filled cells of a column that holds no rate. Raises for a term that cannot be honoured."""
    for number, cell in cells.items():
        problem = f"Row {number}: {heading[:40]} is '{cell[:40]}'"
        if _CURRENCY.fullmatch(name):
            if cell.lower() not in _DOLLARS:
                raise PriceFileError(f"{problem}. Rates must be in US dollars: convert them, and write USD.")
        elif not _REMARK.fullmatch(name):
            yield f"{problem}. That column is not known, and would be ignored."
            return
        else:
            yield from remark_doubts(number, cell)


def remark_doubts(number: int, text: str) -> Iterator[str]:
    """Warns if a title, a comment or a note names another currency or unit."""
    if unit := _OTHER_UNITS.search(text):
        yield f"Row {number} says '{unit[0]}', but rates are read as US dollars per million tokens."
