"""A CSV of own rates, however it was saved, gives the clean file's cards or a message that names the cause."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pricing_app.importers import PriceFileError
from pricing_app.importers.own_rates import read_own_rates

HEADER = "provider,model,input_per_mtok,output_per_mtok"
CLEAN = f"{HEADER},cache_read_per_mtok\nopenai,gpt-4o-mini,0.12,0.48,0.06\nlocal,llama,1.125,10,\n"

SAVED_AS = {
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ",").encode(),
    "separator hint": f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    "title and empty rows": f"Our rates, 2027,,,\n,,,,\n{CLEAN}\n,,,,\n".encode(),
    **{
        f"a non-breaking space after a name, in {encoding}": CLEAN.replace("mini", "mini\u00a0").encode(encoding)
        for encoding in ("utf-8", "cp1252", "utf-16")
    },
    "a zero-width space": CLEAN.replace("mini", "mini\u200b").encode(),
    "dollars, and no dates": (
        f"Dollars per 1,000,000 tokens\n{HEADER},cache_read_per_mtok,Currency,effective_from,effective_to,Region\n"
        "openai,gpt-4o-mini,0.12,0.48,0.06,USD,,,\nlocal,llama,1.125,10,,,-,9999-12-31,\n"
    ).encode(),
    "letter case": CLEAN.upper().encode(),
    "spaces, symbols and a note": (
        b" Model , Provider ,Output per MTok (USD),Input per MTok,Cache Read,Note\n"
        b'gpt-4o-mini, OpenAI, $0.48, $ 0.120, 6E-2, "agreed, in writing"\nllama,local,10.00,1.125,n/a\n'
    ),
    "quoted decimal commas": f'{HEADER},cache_read_per_mtok\nopenai,gpt-4o-mini,"0,12","0,48","0,06"\nlocal,llama,"1,125",10\n'.encode(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_it_gives_the_clean_files_cards(content):
    _, cards, doubts = read_own_rates(content)
    assert (cards, doubts) == (read_own_rates(CLEAN.encode()).cards, [])
    assert cards[1].tiers["standard"][0].usd_per_mtok == {"input": Decimal("1.125"), "output": 10}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\na,m,1,2\na,n,cheap,2", "Row 3: input_per_mtok is 'cheap'"),
        (f"{HEADER}\na,m,-1,2", "Row 2: input_per_mtok is '-1'"),
        (f"{HEADER}\na,m,€1,2", "Row 2: input_per_mtok"),
        (f"{HEADER}\na,m,NaN,2", "Row 2: input_per_mtok"),
        (f"{HEADER}\na,m,1,", "Row 2: output_per_mtok is empty"),
        (f"{HEADER}\n,m,1,2", "Row 2: provider is empty"),
        (f"{HEADER}\na,m,0,15,0,60", "Row 2 has a value under no heading"),
        (f'{HEADER}\na,m,"1,250",2', "Row 2: input_per_mtok is '1,250', which is ambiguous"),
        (f'{HEADER}\na,m,"0,5",2\na,n,1.250,2', "Row 3: input_per_mtok is '1.250', which is ambiguous"),
        (f'{HEADER}\na,m,"0,5",2.5', "mixes decimal points and commas"),
        (f"{HEADER}\na,m,1,2\nA,M,1,3", "Row 3: M is also in row 2"),
        (f"{HEADER},cached_price\na,m,1,2,1", "'cached_price' is not known"),
        (f"{HEADER},tier\na,m,1,2,scale", "needs a row for its standard ones"),
        (f"{HEADER},tier,per_call\na,m,1,2,,0.01\na,m,2,4,priority,0.02", "Row 3: m has another per_call"),
        ("provider,model,input_per_mtok\na,m,1", "lacks the column output_per_mtok"),
        (f"{HEADER},Currency\na,m,1,2,USD\na,n,1,2,EUR", "Row 3: Currency is 'EUR'. Rates must be in US dollars"),
        (f"{HEADER} (€)\na,m,1,2", "must be in US dollars"),
        (f"{HEADER},effective_from\na,m,1,2,soon", "Row 2: effective_from is 'soon', which is not a day"),
        (f"{HEADER},Start date\na,m,1,2,01/02/2099", "either of two days. Write the date as YYYY-MM-DD"),
        (f"{HEADER},From,Valid until\na,m,1,2,2020-01-02,2020-01-01", "Row 2: it ends on 2020-01-01, before"),
        (f"{HEADER},effective_to\na,m,1,2,2020-01-02\na,m,1,2,2020-01-03", "Row 3: m has another effective_to"),
        (f"{HEADER},discount_percent\na,m,1,2,10", "Row 2: give either"),
        ("provider,model,discount_percent,tier\na,m,10,batch", "which is for every tier"),
        ("provider,model,discount_percent\na,m,101", "from 0 to 100"),
        ("provider,model,discount_percent\na,m,$10", "not a percentage"),
        ("provider,model,discount_percent\na,m,-5", "not a percentage"),
        (f"{HEADER}\na,gpt-*,1,2", "is a pattern"),
        (HEADER, "no rates"),
        ("", "neither a LiteLLM price list nor a CSV"),
    ],
)
def test_a_malformed_file_names_its_row(text, message):
    with pytest.raises(PriceFileError, match=message):
        read_own_rates(text.encode())


@given(st.text(',;\t\n\r" .0159e-$am\0'), st.binary(max_size=8))
def test_nothing_but_a_price_file_error_is_raised(text, junk):
    for content in (f"{HEADER}\n{text}".encode(), junk + text.encode()):
        try:
            assert all(card.own for card in read_own_rates(content).cards)
        except PriceFileError as error:
            assert str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_short_file_is_read_in_its_own_encoding(encoding):
    with pytest.raises(PriceFileError, match="€1"):
        read_own_rates("provider,model,input_per_mtok,output_per_mtok\nopenai,gpt-4o,€1.8,9\n".encode(encoding))
