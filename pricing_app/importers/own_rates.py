"""Reads a CSV of the operator's own rates, as spreadsheets and people save it."""

import csv
import io
import re
from datetime import date
from decimal import Decimal
from typing import Any

from charset_normalizer import from_bytes
from msgspec.structs import replace

from pricing_app.core.cards import PER_REQUEST_FEE, Band, Card, Tiers
from pricing_app.core.money import digits
from pricing_app.core.usage import BUCKETS, STANDARD
from pricing_app.importers import PriceFile, PriceFileError, terms
from pricing_app.importers.dates import possible_days

_REQUIRED = ("provider", "model", "input_per_mtok", "output_per_mtok")
_RATES = {f"{bucket}_per_mtok": bucket for bucket in BUCKETS} | {"per_call": PER_REQUEST_FEE}
_DISCOUNT, _DATES = "discount_percent", ("effective_from", "effective_to")
_COLUMNS = ("provider", "model", "tier", *_RATES, _DISCOUNT, *_DATES)
_NO_END = re.compile("9999|^open|^never", re.IGNORECASE)
_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_LOOKS_LIKE_A_RATE = re.compile("mtok|token|cache|price|cost|percall")
_NUMBER = re.compile(r"(\d{1,9}([.,]\d{0,30})?|[.,]\d{1,30})(e[-+]?\d{1,2})?", re.ASCII)
_DOLLAR_SIGNS = re.compile(r"^(us\$|\$|usd)|(us\$|\$|usd)$")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_BLANKS = ("", "-", "–", "—", "n/a", "na", "null", "none")
# The encodings that spreadsheets save. Without this limit, one non-breaking space would fit dozens of code pages.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"))

Cells = dict[str, str]


def read_own_rates(content: bytes) -> PriceFile:
    # Other encodings are seldom valid UTF-8 by chance, but a short file's statistics can favour one of them.
    readings = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1)
    is_narrow = b"\0" not in content
    text = str(max(readings, key=lambda one: is_narrow and one.encoding == "utf_8", default="")).translate(_INVISIBLE)
    rows, doubts = _rows(text)
    if not rows:
        raise PriceFileError("The file has a header and no rates.")
    mark, days = _decimal_mark(rows), possible_days(cells.get(name, "") for _, cells in rows for name in _DATES)
    found: dict[tuple[str, str, date | None], tuple[Card, dict[str, tuple[int, dict[str, Decimal]]]]] = {}
    for number, cells in rows:
        rates, named = _rates(number, cells, mark), _named(number, cells, days)
        first, tiers = found.setdefault((named.provider, named.model, named.effective_from), (named, {}))
        earlier, known = tiers.setdefault(cells.get("tier", "").lower() or STANDARD, (number, rates))
        if known != rates:
            raise PriceFileError(f"Row {number}: {cells['model']} is also in row {earlier}, with other rates.")
        if named != first:
            raise PriceFileError(f"Row {number}: {cells['model']} has another effective_to above, for the same start.")
        if 0 < rates.get(_DISCOUNT, 0) < 1 and "%" not in cells[_DISCOUNT]:
            doubts.append(f"Row {number}: the discount would be {rates[_DISCOUNT]}%. For a tenth off, write 10.")
    return PriceFile(False, [_card(named, tiers) for named, tiers in found.values()], doubts)


def _heading_key(heading: str) -> str:
    return re.sub(r"[^a-z0-9]|usd", "", heading.lower().replace("%", "percent"))


def _rows(text: str) -> tuple[list[tuple[int, Cells]], list[str]]:
    """The rows of rates, each with its number as a spreadsheet shows it, and doubts about the rest of the file."""
    separator, header_number, header = _find_header(text)
    columns = _columns(header_number, header)
    others: dict[int, dict[int, str]] = {at: {} for at in range(len(header)) if at not in columns.values()}
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows, number = [], 0
    doubts: list[str] = []
    try:
        for number, raw in enumerate(reader, 1):
            cells = [cell.strip() for cell in raw]
            if number == header_number or not any(cells) or cells == header:
                continue
            if number < header_number or cells[0].startswith("#"):
                doubts += terms.remark_doubts(number, ",".join(cells))
                continue
            if any(cell for position, cell in enumerate(cells) if position >= len(header) or not header[position]):
                raise PriceFileError(
                    f"Row {number} has a value under no heading. A number with a decimal comma needs quotes around it."
                )
            cells += [""] * (len(header) - len(cells))
            rows.append((number, {name: cells[position] for name, position in columns.items()}))
            for position, filled in others.items():
                if cells[position].lower() not in _BLANKS:
                    filled[number] = cells[position]
    except csv.Error as error:
        raise PriceFileError(f"Row {number + 1} cannot be read: {error}. Is a quote left open?") from error
    for position, filled in others.items():
        doubts += terms.column_doubts(_heading_key(header[position]), header[position], filled)
    return rows, doubts


def _find_header(text: str) -> tuple[str, int, list[str]]:
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text[:100_000], newline=""), delimiter=separator, skipinitialspace=True)
        for number, cells in zip(range(1, _LINES_BEFORE_HEADER), reader, strict=False):
            if {"provider", "model"} <= set(map(_heading_key, cells)):
                return separator, number, [cell.strip() for cell in cells]
    raise PriceFileError(f"The file is neither a LiteLLM price list nor a CSV with the columns {', '.join(_REQUIRED)}.")


def _columns(number: int, header: list[str]) -> dict[str, int]:
    names = {_heading_key(name): name for name in _COLUMNS}
    names |= {_heading_key(bucket): name for name, bucket in _RATES.items() if "cache" in name}
    columns: dict[str, int] = {}
    for position, heading in enumerate(header):
        name = names.get(_heading_key(heading)) or terms.date_column(_heading_key(heading))
        if name in columns:
            raise PriceFileError(f"Row {number} has the column {name} twice.")
        if name in _RATES and any(terms.remark_doubts(number, heading)):
            raise PriceFileError(f"Row {number}: the column '{heading}' must be in US dollars.")
        if name:
            columns[name] = position
        elif _LOOKS_LIKE_A_RATE.search(_heading_key(heading)) and not terms.is_term(_heading_key(heading)):
            raise PriceFileError(f"Row {number}: the column '{heading}' is not known. Use: {', '.join(_COLUMNS)}.")
    if _DISCOUNT not in columns and (missing := [name for name in _REQUIRED if name not in columns]):
        raise PriceFileError(
            f"Row {number}, the header, lacks the column {' and '.join(missing)}, or else {_DISCOUNT}."
        )
    return columns


def _without_currency(cell: str) -> str:
    return _DOLLAR_SIGNS.sub("", "".join(cell.lower().split()).removeprefix("'"))


def _bare_number(name: str, cell: str) -> str:
    return (
        "".join(cell.lower().split()).removeprefix("'").removesuffix("%")
        if name == _DISCOUNT
        else _without_currency(cell)
    )


def _decimal_mark(rows: list[tuple[int, Cells]]) -> str:
    """Finds the decimal mark from the file's unambiguous numbers. If there are none, it is a point."""
    examples: dict[str, str] = {}
    for number, cells in rows:
        for cell in (_bare_number(name, cells[name]) for name in (*_RATES, _DISCOUNT) if name in cells):
            if (match := _NUMBER.fullmatch(cell)) and not _MAYBE_THOUSANDS.fullmatch(match[0]):
                for mark in set(cell) & set(".,"):
                    examples.setdefault(mark, f"'{cell}' in row {number}")
    if len(examples) > 1:
        raise PriceFileError(f"The file mixes decimal points and commas: {examples['.']}, and {examples[',']}.")
    return next(iter(examples), ".")


def _named(number: int, cells: Cells, days: dict[str, set[date]]) -> Card:
    """The row's card, with its names and days and no rates yet."""
    for name in ("provider", "model"):
        if not cells[name] or not cells[name].isprintable() or len(cells[name]) > 256:
            raise PriceFileError(f"Row {number}: {name} is empty, or is not a name.")
    dates: dict[str, Any] = {}
    for name in _DATES:
        if (cell := cells.get(name, "")).lower() in _BLANKS or (name == "effective_to" and _NO_END.search(cell)):
            continue
        if len(days[cell]) != 1:
            problem = "could be either of two days" if days[cell] else "is not a day"
            raise PriceFileError(
                f"Row {number}: {name} is '{cell[:40]}', which {problem}. Write the date as YYYY-MM-DD."
            )
        [dates[name]] = days[cell]
    card = Card(cells["provider"].lower(), cells["model"].lower(), {}, own=True, **dates)
    if card.days[0] > card.days[1]:
        raise PriceFileError(
            f"Row {number}: it ends on {card.effective_to}, before it starts on {card.effective_from}."
        )
    return card


def _rates(number: int, cells: Cells, mark: str) -> dict[str, Decimal]:
    rates = {}
    for name, item in (_RATES | {_DISCOUNT: _DISCOUNT}).items():
        cell = _bare_number(name, cells.get(name, ""))
        if cell in _BLANKS:
            continue
        if not _NUMBER.fullmatch(cell):
            wanted = "a percentage from 0 to 100" if name == _DISCOUNT else "a dollar amount of zero or more"
            raise PriceFileError(f"Row {number}: {name} is '{cells[name][:40]}', not {wanted}.")
        if set(cell) & set(".,") - {mark}:
            raise PriceFileError(
                f"Row {number}: {name} is '{cells[name]}', which is ambiguous: is that a decimal or a thousands mark? "
                "Write it with a decimal point, or with two or four decimals."
            )
        rates[item] = Decimal(digits(Decimal(cell.replace(",", "."))))
    if _DISCOUNT in rates:
        if len(rates) > 1 or cells.get("tier", "").lower() not in ("", STANDARD):
            raise PriceFileError(f"Row {number}: give either {_DISCOUNT}, which is for every tier, or rates.")
        if rates[_DISCOUNT] > 100 or rates[_DISCOUNT] != round(rates[_DISCOUNT], 4):
            raise PriceFileError(f"Row {number}: {_DISCOUNT} must be from 0 to 100, with up to four decimals.")
        return rates
    if not rates and _DISCOUNT in cells:
        raise PriceFileError(f"Row {number}: give {_DISCOUNT}, or input_per_mtok and output_per_mtok.")
    if "*" in cells["model"]:
        raise PriceFileError(f"Row {number}: '{cells['model']}' is a pattern, which takes a {_DISCOUNT} and no rates.")
    missing = [bucket for bucket in ("input", "output") if bucket not in rates]
    if missing and rates.keys() != {PER_REQUEST_FEE}:
        raise PriceFileError(f"Row {number}: {missing[0]}_per_mtok is empty. Write 0 if it is free.")
    return rates


def _card(named: Card, tiers: dict[str, tuple[int, dict[str, Decimal]]]) -> Card:
    model, discount = named.model, tiers[STANDARD][1].get(_DISCOUNT) if STANDARD in tiers else None
    if discount is not None and len(tiers) == 1:
        return replace(named, discount_percent=discount)
    if STANDARD not in tiers or discount is not None:
        number = min(number for number, _ in tiers.values())
        raise PriceFileError(f"Row {number}: {model} has a tier's rates and needs a row for its standard ones too.")
    fees: dict[str, Decimal] = {}
    bands: Tiers = {}
    for tier, (number, rates) in tiers.items():
        if (fee := rates.pop(PER_REQUEST_FEE, None)) is not None and fees.setdefault(PER_REQUEST_FEE, fee) != fee:
            raise PriceFileError(f"Row {number}: {model} has another per_call above. It is the same for every tier.")
        if rates:
            bands[tier] = (Band(rates),)
    return replace(named, tiers=bands, usd_per_call=fees)
