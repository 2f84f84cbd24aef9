"""The API, the pages and the commands over millions of rows: 90 days, 20 projects, 200 keys and 30 models."""

import argparse
import time
from datetime import UTC, datetime, timedelta

from tests.benchmarks import rig
from tests.support.environment import eventually
from tests.support.product import Product

DAYS = 90


def load(rows):
    """Every key uses every model, which is the worst case for rollups. A row is a template at a new time and key."""
    from django.db import connection, transaction

    from evidence_app import ledger, rollups
    from evidence_app.models import Row
    from evidence_app.periods import Grain
    from pricing_app import snapshots
    from tests.support.ledger import new_key, outcome, record, usage

    keys = [new_key(f"team-{number % 20}") for number in range(200)]
    cards = [card for card in snapshots.current() if card.provider in ("openai", "anthropic") and card.tiers]
    now = datetime.now(UTC)
    record(
        *(
            outcome(
                keys[0],
                status,
                usage(card.model, card.provider, input=size, cache_read=size // 3, output=300),
                tags=tags,
            )
            for card in cards[:: len(cards) // 30][:30]
            for status, size, tags in zip(
                ("miss",) * 6 + ("hit",) * 3 + ("would_hit",),
                (400, 900, 1500, 3000, 8000, 60_000, 700, 2500, 6000, 1100),
                (
                    ("support",),
                    ("search",),
                    (),
                    ("batch", "nightly"),
                    (),
                    ("docs",),
                    ("support",),
                    (),
                    ("docs",),
                    ("search",),
                ),
                strict=True,
            )
        )
    )
    made = {
        "id": "(lpad(to_hex(ms), 12, '0') || '7' || substr(md5(n::text || ms), 1, 19))::uuid",
        "created_at": "to_timestamp(ms / 1000.0)",
        "key_id": "(%(keys)s::bigint[])[pick]",
        "project_id": "(%(projects)s::bigint[])[pick]",
    }
    columns = [field.attname for field in Row._meta.concrete_fields]
    with connection.cursor() as cursor:
        cursor.execute(
            f"CREATE TEMPORARY TABLE templates AS SELECT row_number() OVER () AS number, * FROM {rollups.ROWS}"
        )
        cursor.execute("CREATE INDEX ON templates (number); SET work_mem = '256MB'")
        for day in range(DAYS, 0, -1):
            start = now - timedelta(days=day)
            for moment in (start, start + timedelta(days=1)):
                ledger.ensure_partition(Grain.MONTH.floor(moment))
            values = {"start": int(start.timestamp() * 1000), "count": rows // DAYS}
            with transaction.atomic():
                rollups.apply(
                    f"INSERT INTO {rollups.ROWS} ({', '.join(columns)}) SELECT {', '.join(made.get(name, f't.{name}') for name in columns)} "
                    "FROM (SELECT n, %(start)s + n::bigint * 86400000 / %(count)s AS ms, 1 + floor(random() * 200)::int AS pick, "
                    "1 + floor(random() * 300)::int AS number FROM generate_series(0, %(count)s - 1) n ORDER BY n) drawn "
                    "CROSS JOIN LATERAL (SELECT * FROM templates WHERE templates.number = drawn.number OFFSET 0) t RETURNING *, 1 AS sign",
                    values | {"keys": [key.pk for key in keys], "projects": [key.project_id for key in keys]},
                )
        cursor.execute("VACUUM ANALYZE")


def reads(product):
    now = datetime.now(UTC)
    odd = {
        "from": (now - timedelta(days=71, minutes=13)).isoformat(),
        "to": (now - timedelta(days=2, minutes=41)).isoformat(),
    }
    month = {"from": f"{now - timedelta(days=30):%Y-%m-%d}", "tz": "Europe/Berlin"}
    model = product.get("cache/breakdown", by="model")["results"][7]["model"]
    yield "cache/stats", {}
    for filters in (
        {},
        {"project": "team-3"},
        {"key": 77},
        {"model": model},
        {"tag": "support"},
        {"rule": 0},
        {"key": 77, "tag": "docs"},
    ):
        yield "cache/stats", odd | filters
    for by in ("day", "project", "key", "model", "tag"):
        yield "cache/breakdown", month | {"by": by, "limit": 10}
    for filters in (
        {},
        {"key": 77},
        {"model": model, "status": "would_hit"},
        {"tag": "no-such"},
        {"model": "no-such"},
        {"rule": 9},
    ):
        yield "requests", filters
    for path in ("cache/evidence", "prices/unpriced", "prices/snapshots", "keys", "cache/rules", "statements"):
        yield path, {}


def pages(product):
    from django.contrib.auth.models import User
    from django.test import Client

    browser = Client()
    browser.force_login(User.objects.get_or_create(username="bench", is_superuser=True)[0])
    product.http.cookies.update({name: cookie.value for name, cookie in browser.cookies.items()})
    row = product.get("requests", status="hit", limit=1)["results"][0]["id"]
    yield from ("", "?range=90d&tz=America/New_York", "?project=team-3", "?key=77", "?tag=support", "?tz=Asia/Kolkata")
    yield from (
        "requests",
        "requests?counts_in=savings&project=team-3",
        f"requests/{row}",
        "evidence",
        "prices",
        "statements",
    )
    yield from ("rules", "review", "entries", "opportunities", "admin/evidence_app/row/", "admin/cache_app/proxykey/")


def show(name, milliseconds):
    print(f"{milliseconds:>10,.0f} ms  {name}", flush=True)


def reprice(product, content):
    def done():
        product.http.post(
            "/tt/api/v1/prices/snapshots", content=content, headers={"authorization": f"Bearer {product.token}"}
        ).raise_for_status()
        eventually(lambda: product.get("prices/repricings")["results"][0]["state"] == "done", seconds=600)

    return rig.timed(done, 1)


def export(product, path, days):
    [server], lines = product.children("processes pages"), 0
    before = peak = server.memory_info().rss
    began, headers = time.perf_counter(), {"authorization": f"Bearer {product.token}"}
    since = {"from": (datetime.now(UTC) - timedelta(days=days)).isoformat()}
    with product.http.stream("GET", f"/tt/api/v1/exports/{path}", params=since, headers=headers) as response:
        for chunk in response.iter_bytes(2**20):
            lines, peak = lines + chunk.count(b"\n"), max(peak, server.memory_info().rss)
    show(
        f"exports/{path}: {lines:,} lines, memory grew {(peak - before) / 2**20:.0f} MB",
        1000 * (time.perf_counter() - began),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", help="a folder to keep the data in")
    parser.add_argument("--only", nargs="*", default=["api", "pages", "jobs"])
    options = parser.parse_args()
    with (
        rig.scratch(options.keep) as folder,
        Product(folder, "http://127.0.0.1:9", TOKENTRIAGE_EMBEDDER="off") as product,
    ):
        rig.enter(product.start())
        if not product.get("cache/stats")["requests"]:
            show("loading", rig.timed(lambda: load(options.rows), 1))
        for path, filters in reads(product) if "api" in options.only else ():
            shown = {name: "…" if name in ("from", "to") else value for name, value in filters.items()}
            show(f"{path} {shown or ''}", rig.timed(lambda path=path, filters=filters: product.get(path, **filters)))
        for path in pages(product) if "pages" in options.only else ():
            show(f"page /tt/{path}", rig.timed(lambda path=path: product.http.get(f"/tt/{path}").raise_for_status()))
        if "jobs" in options.only:
            from tests.support.prices import HEADER, listed

            unique = int(time.time()) % 40
            show("reprice", reprice(product, f"{HEADER}openai,gpt-4o,1.{unique},2"))
            band = {f"{side}_cost_per_token_above_{unique + 10}k_tokens": 3e-6 for side in ("input", "output")}
            show("reprice with a new long-context threshold", reprice(product, listed(m=(1, 2, band))))
            month = f"{datetime.now(UTC).replace(day=1) - timedelta(days=1):%Y-%m}"
            show("close a month", rig.timed(lambda: product.post("statements", month=month), 1))
            for path, days in (("requests.csv", 1), ("requests.csv", 10), ("requests.jsonl", 1), ("focus.csv", 10)):
                export(product, path, days)


if __name__ == "__main__":
    main()
