"""Exports and breakdowns add up to the figures, and no dollar appears anywhere without its basis."""

import csv
import io
import json
import re
import time
from datetime import datetime
from decimal import Decimal

import pytest
from msgspec.structs import replace

from cache_app.models import Rule
from evidence_app.core.outcome import Kind
from evidence_app.exports import row_batches
from evidence_app.exports.spreadsheet import as_text
from pricing_app.core.money import digits
from tests.support.ledger import mixed_traffic, new_key, outcome, record, usage
from tests.support.people import API, api_as, browser_as
from tests.support.prices import HEADER, upload
from tests.support.product import exact

pytestmark = pytest.mark.django_db


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(row_batches, "_BATCH", 4)
    mixed_traffic(new_key("one"), time.time() - 86400)
    mixed_traffic(new_key("two"))
    return api_as()


def table(api, path):
    return list(csv.DictReader(io.StringIO(api.get(f"{API}/exports/{path}").getvalue().decode())))


def total(lines, column):
    return sum(Decimal(line[column] or 0) for line in lines)


@pytest.mark.parametrize("query", ["", "project=one", "model=gpt-4o-mini", "tag=a%3B-b"])
def test_each_column_sums_to_its_own_figure(api, query):
    figures, lines = exact(api.get(f"{API}/cache/stats?{query}")), table(api, f"requests.csv?{query}")
    names = {"spend": "spend", "licensed_saving": "savings", "shadow_saving": "shadow_savings", "provider_discount": "provider_discount", "metacost": "metacost"}  # fmt: skip
    assert {name: total(lines, f"{column}_usd") for column, name in names.items()} == {
        name: figures[name]["usd"] for name in names.values()
    }
    assert total(lines, "excluded_saving_usd") == figures["savings"]["excluded_semantic"]["usd"]
    assert total(table(api, f"focus.csv?{query}"), "BilledCost") == figures["spend"]["usd"] > 0
    as_json = [json.loads(line) for line in api.get(f"{API}/exports/requests.jsonl?{query}").getvalue().splitlines()]
    assert as_json == api.get(f"{API}/requests?{query}").json()["results"][::-1]


def test_each_line_has_what_the_api_says_of_its_row(api):
    odd = 'a "{0}",;=b\n'
    record(
        *(outcome(new_key("one"), status, usage(odd), namespace=odd, tags=(odd,)) for status in ("miss", "hit")),
        outcome(new_key("one"), "hit", similarity=0.1 + 0.2, kind=Kind.SEMANTIC, licence_id=1, rule_id=7),
        outcome(new_key("one"), "hit", source_usage=None, provider_request_id="-1"),
        outcome(new_key("one"), embed_usage=usage("unlisted", input=5)),
    )
    rows = exact(api.get(f"{API}/requests"))["results"][::-1]
    for line, row in zip(table(api, "requests.csv"), rows, strict=True):
        saved, is_judging = row["saved"] and row["saved"] | {"basis": row["saved_basis"]}, line["status"] == "judging"
        figures = {
            "metacost": row["embed_cost"],
            "metacost" if is_judging else "spend": row["cost"],
            "licensed_saving" if row["counts_in"] == "savings" else "excluded_saving": saved,
            "shadow_saving": row["would_have_saved"],
            "provider_discount": row["provider_discount"],
            "provider_reported_cost": row["reported_cost"],
        }
        expected = row | row["cache"] | {"tags": ",".join(row["tags"]), "usage_source": row["usage"]["source"]}
        expected["key_name"] = "a key"
        expected["created_at"] = datetime.fromisoformat(row["created_at"]).isoformat(timespec="milliseconds")
        for prefix in ("", "source_"):
            expected |= {f"{prefix}{name}_tokens": count for name, count in (row[f"{prefix}tokens"] or {}).items()}
        for name, figure in figures.items():
            if figure:
                expected[f"{name}_basis"] = figure["basis"]
                expected[f"{name}_usd"] = None if figure["usd"] is None else digits(Decimal(figure["usd"]))
        texts = {name: "" if expected.get(name) is None else str(expected[name]) for name in line}
        assert line == {name: text if name.endswith("_usd") else as_text(text) for name, text in texts.items()}


@pytest.mark.parametrize("by", ["hour", "day", "month", "project", "key", "model", "rule"])
def test_a_breakdown_sums_to_the_whole(api, by):
    whole, parts = (
        exact(api.get(f"{API}/cache/stats")),
        exact(api.get(f"{API}/cache/breakdown?by={by}&tz=Asia/Kolkata"))["results"],
    )
    for name in ("spend", "savings", "shadow_savings", "provider_discount", "metacost"):
        assert sum(part[name]["usd"] for part in parts) == whole[name]["usd"] != 0
    assert sum(part["requests"] for part in parts) == whole["requests"]


def test_a_part_of_a_breakdown_is_what_its_filter_gives(api):
    for by in ("tag", "key", "project"):
        breakdown = exact(api.get(f"{API}/cache/breakdown", {"by": by, "limit": 1}))
        [part] = breakdown["results"]
        assert breakdown["not_shown"] == 1
        assert part["savings"] == exact(api.get(f"{API}/cache/stats", {by: part[by]}))["savings"]


def test_users_text_stays_text_in_a_spreadsheet(api):
    lines = table(api, "requests.csv") + table(api, "focus.csv")
    texts = [cell for line in lines for name, cell in line.items() if not name.endswith("_usd")]
    assert "'=unlisted" in texts
    assert not [text for text in texts if re.search(r"(^|;)[=+@-]", text)]


def test_focus_has_spend_alone_and_counts_what_it_leaves_out(api):
    lines = table(api, "focus.csv")
    never_null = (
        "BillingAccountId",
        "BillingCurrency",
        "ChargeCategory",
        "InvoiceIssuerName",
        "ServiceName",
        "ListCost",
    )
    assert all(line[column] for line in lines for column in never_null)
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", line["ChargePeriodEnd"]) for line in lines)
    assert not [column for column in lines[0] if re.search("sav|discount", column, re.IGNORECASE)]
    assert {(line["x_ExportUnpricedRequests"], line["x_ExportRequestsWithoutUsage"]) for line in lines} == {("2", "2")}


def test_focus_has_the_list_cost_beside_the_contracts_and_a_month_of_any_zone_is_one_period(api):
    upload(api, "provider,model,discount_percent\nopenai,*,10")
    key, first_hour = new_key("tokyo"), datetime.fromisoformat("2026-01-01T01:00+09:00").timestamp()
    record(*(outcome(key, used=usage("gpt-5.4", input=size), at=first_hour) for size in (200_000, 200_000, 300_000)))
    lines = table(api, "focus.csv?project=tokyo&from=2026-01&to=2026-01&tz=Asia/Tokyo")
    assert (total(lines, "ListCost"), total(lines, "BilledCost")) == (Decimal("2.5"), Decimal("2.25"))
    assert {(line["BillingPeriodStart"], line["BillingPeriodEnd"]) for line in lines} == {
        ("2025-12-31T15:00:00Z", "2026-01-31T15:00:00Z")
    }


def test_the_csv_has_partial_savings_and_names(api):
    rule = Rule.objects.create(name="=Batches")
    record(outcome(new_key("parts"), "partial_hit", source_usage=usage(input=10**6), rule_id=rule.pk))
    [line] = table(api, "requests.csv?project=parts")
    assert (line["partial_saving_usd"], line["licensed_saving_usd"], line["rule_name"]) == ("0.15", "", "'=Batches")


def test_a_pages_rows_add_up_to_the_sums_below_them(api):
    key = new_key("rows")
    record(*(outcome(key, status, usage("gpt-4o", input=51_200)) for status in ["hit"] * 20 + ["would_hit"]))
    page = browser_as().get("/tt/requests?project=rows").text
    assert page.count(">$0.128<") == 22
    assert all(part in page for part in ("21 rows.", "Licensed savings: $2.56.", "Would have saved: $0.128."))


def test_a_statement_names_each_lines_tier_and_its_latest_restatement(api):
    long = usage("gpt-5.4", input=300_000)
    record(outcome(key := new_key("tiers"), used=replace(long, tariff=replace(long.tariff, tier="batch"))))
    browser, form = (
        browser_as(),
        {"from": "2020-01-01", "to": "2099-01-01", "key": key.pk, "model": "gpt-5.4", "tag": ""},
    )
    pages = [browser.post("/tt/statements", form).url for _ in range(3)]
    first = browser.get(pages[0]).text
    assert "input, batch, above 272,000 tokens" in first
    assert f'last restated in <a href="{pages[2]}">' in first


def dollars_without_basis(value, basis=None):
    if isinstance(value, list):
        return [found for inner in value for found in dollars_without_basis(inner, basis)]
    if not isinstance(value, dict):
        return []
    has_dollar = any("usd" in name and inner is not None for name, inner in value.items()) or "usd" in str(
        value.get("unit")
    )
    found = [value] if has_dollar and not (value.get("basis") or basis) else []
    # A row's saving has its basis beside it, and a card's rates have theirs on the card.
    lent = {"saved": value.get("saved_basis"), "rates": value.get("basis")}
    return found + [bare for name, inner in value.items() for bare in dollars_without_basis(inner, lent.get(name))]


def test_no_response_or_export_has_a_dollar_without_a_basis(api):
    assert dollars_without_basis([{"a": {"usd": 1}}, {"usd": 2, "basis": "b"}]) == [{"usd": 1}]
    snapshot = upload(api, f"{HEADER}openai,gpt-4o-mini,1,2").json()
    for _ in range(2):
        statement = api.post(f"{API}/statements", {"from": "2026-01-01", "to": "2999-01-01"}).json()
    ids = {
        "requests": [row["id"] for row in api.get(f"{API}/requests").json()["results"]],
        "snapshots": [snapshot["id"]],
        "statements": [statement["id"]],
    }
    dollars = 0
    for path, methods in api.get(f"{API}/schema").json()["paths"].items():
        holder = re.search(r"(\w+)/\{", path)
        for value in ids.get(holder[1], []) if holder else [None] * ("get" in methods):
            response = api.get(re.sub(r"\{\w+\}", str(value), path), {"by": "model"} if "breakdown" in path else {})
            content, kind = response.getvalue(), response["content-type"]
            dollars += content.count(b"usd")
            if "csv" in kind:
                for line in csv.DictReader(io.StringIO(content.decode())):
                    assert all(line[name[:-3] + "basis"] for name in line if name.endswith("_usd") and line[name])
                    assert "BilledCost" not in line or line["x_CostBasis"]
            elif "json" in kind:
                documents = content.splitlines() if "ndjson" in kind else [content]
                assert dollars_without_basis([json.loads(document) for document in documents]) == [], path
    assert dollars > 1000
