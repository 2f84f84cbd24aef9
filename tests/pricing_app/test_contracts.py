"""Discounts, and terms that hold from one day to another."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from evidence_app.simulation.prices import bundled_with
from pricing_app.core.contracts import laid_over
from pricing_app.core.cost import price
from pricing_app.core.usage import Tariff, Tokens, Usage
from pricing_app.importers.own_rates import read_own_rates
from tests.support.ledger import card

HEADER = "provider,model,discount_percent,input_per_mtok,output_per_mtok,effective_from,effective_to\n"


def usd(rows, model="gpt-4o", at="2027-06-15", upstream="openai", provider="openai", **tariff):
    """What a million tokens of input cost. The list has $2.50 for gpt-4o."""
    prices, moment = bundled_with((HEADER + rows).encode())[0], datetime.fromisoformat(at).replace(tzinfo=UTC)
    usage = Usage(Tariff(upstream, provider, model, model, **tariff), Tokens(input=100_000))
    cost = getattr(price(prices.timed(usage, moment.timestamp()), prices), "usd", None)
    return cost and str((cost * 10).normalize())


@pytest.mark.parametrize(
    ("rows", "call", "expected"),
    [
        ("openai,*,10", {}, "2.25"),
        ("openai,*,10", {"tier": "batch"}, "1.125"),
        ("openai,*,10", {"fees": (("web_search", 1),)}, "2.34"),
        ("openai,gpt-4o,10", {"fees": (("file_search", 4),)}, "2.35"),
        ("openai,gpt-4o,10", {"model": "gpt-4o-2024-08-06"}, "2.25"),
        ("openai,gpt-4o,10", {"model": "gpt-4o-mini"}, "0.15"),
        ("openai,*,10", {"model": "house-model"}, None),
        ("anthropic,*,10", {}, "2.5"),
        ("openai,*,10\nopenai,GPT-4*,20", {}, "2"),
        ("openai,*,10\nopenai,gpt-4o,0", {}, "2.5"),
        ("openai,*,10\neu,*,20", {"upstream": "eu"}, "2"),
        ("openai,*,10\neu,*,20", {}, "2.25"),
        ("openai,gpt-4o*,10\nopenai,gpt-4o,20", {}, "2"),
        ("openai,*,10\nopenai,gpt-4o,,1,4", {}, "1"),
        ("bedrock,*,10", {"provider": "bedrock", "model": "us.anthropic.claude-sonnet-4-6"}, "2.97"),
    ],
)
def test_the_nearest_terms_apply(rows, call, expected):
    assert usd(rows, **call) == expected


@pytest.mark.parametrize(
    ("at", "listed", "unlisted"),
    [
        ("2026-12-31T23:59:59", "2.5", None),
        ("2027-01-01", "2.25", None),
        ("2027-02-01", "1", "3"),
        ("2027-02-28T23:59:59", "1", "3"),
        ("2027-03-01", "2.25", "4"),
        ("2028-01-01", "2.5", "4"),
    ],
)
def test_terms_hold_from_the_start_of_their_first_day_to_the_end_of_their_last(at, listed, unlisted):
    rows = (
        "openai,*,10,,,2027-01-01,2027-12-31\nopenai,gpt-4o,,1,4,2027-02-01,2027-02-28\n"
        "openai,house,,4,4,2027-03-01\nopenai,house,,3,3,2027-02-01"
    )
    assert (usd(rows, at=at), usd(rows, "house", at)) == (listed, unlisted)


@pytest.mark.parametrize(
    "text",
    [
        "Provider;Model;Discount %;Start date;End date\nOpenAI;*;12,5 %;01.02.2027;31.12.2027",
        "provider,model,discount_percent,from,to\nopenai,*,12.50%,2/1/2027,12/31/2027",
        "provider,model,discount_percent,from,to\nopenai,*,12.5,1/2/27,31/12/27",
        'provider,model,discount_percent,from,to\nopenai,*,12.5,1 Feb 2027,"December 31, 2027"',
        "provider,model,discount_percent,from,to\nopenai,*,12.5,2027-02-01 00:00:00,2027-12-31T23:59:59Z",
    ],
)
def test_a_contract_as_people_save_it(text):
    [read] = read_own_rates(text.encode()).cards
    assert (read.model, read.discount_percent, read.days) == (
        "*",
        Decimal("12.5"),
        (date(2027, 2, 1), date(2027, 12, 31)),
    )


DAYS = [date(2027, 1, 1) + timedelta(days=number) for number in range(8)]
spans = st.tuples(*[st.none() | st.sampled_from(DAYS[1:-1])] * 2).filter(
    lambda ends: None in ends or ends[0] <= ends[1]
)


@given(st.lists(spans, max_size=6))
def test_on_each_day_only_the_latest_terms_given_for_it_hold(ends):
    given_cards = [
        replace(card(input=number), own=True, effective_from=first, effective_to=last)
        for number, (first, last) in enumerate(ends)
    ]
    kept = []
    for one in given_cards:
        kept = laid_over(kept, [one])
    assert len({one.key for one in kept}) == len(kept)
    for day in DAYS:
        assert [one.tiers for one in kept if one.holds_on(day)] == [
            one.tiers for one in given_cards if one.holds_on(day)
        ][-1:]


def test_the_same_terms_with_an_earlier_end_stop_there():
    whole = replace(card(input=1), own=True, effective_from=DAYS[0])
    assert laid_over([whole], [cut := replace(whole, effective_to=DAYS[3])]) == [cut]
    split = laid_over([whole], [replace(card(input=2), own=True, effective_from=DAYS[1], effective_to=DAYS[1])])
    assert laid_over(split, [cut]) == [cut]
