"""The API, the pages and the commands over millions of rows: 90 days, 20 projects, 200 keys and 30 models."""

import argparse
import itertools
import re
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.benchmarks import rig
from tests.support.environment import eventually
from tests.support.product import Product

DAYS = 90
OTHER_RECORDS = 200_000


def load(rows):
    """Every key uses every model, which is the worst case for rollups. A row is a template at a new time and key."""
    from django.db import connection, transaction

    from evidence_app.core.periods import Grain
    from evidence_app.ledger import rollups, writer
    from evidence_app.models import Row
    from pricing_app.snapshots import snapshot_store
    from tests.support.ledger import new_key, outcome, record, usage

    keys = [new_key(f"team-{number % 20}") for number in range(200)]
    cards = [card for card in snapshot_store.current() if card.provider in ("openai", "anthropic") and card.tiers]
    now = datetime.now(UTC)
    record(
        *(
            outcome(
                keys[0],
                status,
                usage(card.model, card.provider, input=size, cache_read=size // 3, output=300),
                tags=tags,
                first_byte_ms=None if status == "hit" else 200 + size // 100,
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
                writer.ensure_partition(Grain.MONTH.floor(moment))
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


def furnish():
    """The other tables that grow, and a rare kind of request: one every third day."""
    from django.db import connection

    from cache_app.core.entry import Entry, pack
    from cache_app.models import ProxyKey, Rule
    from evidence_app.models import Label
    from tests.support.ledger import outcome, record, usage

    if Label.objects.exists():
        return
    key, now = ProxyKey.objects.filter(project__slug="team-3").first(), time.time()
    record(*(outcome(key, "bypass", usage("rare"), now - day * 86400, tags=("rare",)) for day in range(0, DAYS, 3)))
    for number in range(20):
        Rule.objects.create(name=f"rule {number}", priority=number, project=key.project, model=f"model-{number}")
    entry = Entry(bytes(16), bytes(32), key.project_id, key.pk, "chat", "m", "", (), (), 0, now, now, body=b"x" * 1000)
    drawn = "FROM generate_series(1, %(count)s) n JOIN cache_app_proxykey k ON k.id = 1 + n %% 200"
    owned = "sha256(n::text::bytea), k.project_id, k.id, 'model-' || n %% 30, '', 'user-' || n, '{docs}', '{}', now()"
    owners = "fingerprint, project_id, key_id, model, served_model, namespace, tags, end_users, created_at"
    with connection.cursor() as cursor:
        for statement in (
            f"INSERT INTO cache_app_storedentry ({owners}, id, endpoint, expires_at, size_bytes, packed) "
            f"SELECT {owned}, lpad(to_hex(n), 32, '0')::uuid, 'chat', '2999-01-01', 1000, %(packed)s {drawn}",
            f"INSERT INTO evidence_app_pair ({owners}, request_id, rule_id, terms, similarity, is_served, "
            "cached_fingerprint, cached_key_id, cached_tags, cached_end_users, is_erased, question, cached_question, "
            f"cached_answer, vectors, mark, leased_to, handed_to) SELECT {owned}, gen_random_uuid(), 1, '', 0.9, "
            f"false, '', k.id, '{{}}', '{{}}', false, 'A question', 'Another', 'An answer', '', 0, '', '{{}}' {drawn}",
            "INSERT INTO evidence_app_label (pair_id, correct, by_model, labelled_by, labelled_at, undone_by) "
            "SELECT id, id %% 20 > 0, false, 'bench', now(), '' FROM evidence_app_pair",
            "INSERT INTO tokentriage_auditevent (at, actor, action, kind, subject_id, subject, project_id, details) "
            f"SELECT now(), 'bench', 'labelled', 'label', n, 'Label ' || n, k.project_id, '{{}}' {drawn}",
            "ANALYZE cache_app_storedentry, evidence_app_pair, evidence_app_label, tokentriage_auditevent",
        ):
            cursor.execute(statement, {"count": OTHER_RECORDS, "packed": pack(entry)})


def api_paths(product):
    now = datetime.now(UTC)
    odd = f"from={now - timedelta(days=71, minutes=13):%FT%TZ}&to={now - timedelta(days=2, minutes=41):%FT%TZ}"
    model = product.get("cache/breakdown", by="model")["results"][7]["model"]
    yield "cache/stats"
    for filters in ("", "project=team-3", "key=77", f"model={model}", "tag=support", "rule=0", "key=77&tag=docs"):
        yield f"cache/stats?{filters}&{odd}"
    for by in ("day", "project", "key", "model", "rule", "tag"):
        for days in (30, 45):
            yield f"cache/breakdown?by={by}&limit=10&tz=Europe/Berlin&from={now - timedelta(days=days):%F}"
    for filters in (
        *("", "key=77", f"model={model}&status=would_hit", "tag=no-such", "model=no-such", "rule=9", "tag=rare"),
        *("model=rare", "status=bypass", "cost_state=unpriced", "counts_in=metacost", "key=77&tag=rare"),
    ):
        yield f"requests?{filters}"
    for filters in ("", "project=team-3", "tag=no-such", "model=no-such", "namespace=user-7"):
        yield f"cache/entries?{filters}"
    yield from ("cache/evidence", "cache/rules", "projects", "keys", "upstreams", "budgets", "audit", "statements")
    yield from ("labels", "labels?rule=9", "opportunities", "prices/unpriced", "prices/repricings", "prices/snapshots")
    yield from ("prices/snapshots/1/rates", "prices/snapshots/1/compare", "upstreams/health")


def page_paths(product):
    row = product.get("requests", status="hit", limit=1)["results"][0]["id"]
    for filters in (
        *("", "range=90d&tz=America/New_York", "range=all", "range=today", "tz=Asia/Kolkata", "project=team-3"),
        *("key=77", "tag=support", "key=77&tag=docs"),
    ):
        for path in ("", "series", *(f"ranking/{by}" for by in ("project", "key", "model", "tag"))):
            yield f"{path}?{filters}"
    yield from ("ranking/key?all", "requests", "requests?counts_in=savings&project=team-3", f"requests/{row}")
    yield from ("requests?status=bypass&range=all", "evidence", "prices", "prices/1", "statements", "rules", "review")
    yield from ("entries", "entries?tag=no-such", "opportunities", "upstreams", "upstreams?key=77")
    yield from (f"statements/{statement['id']}" for statement in product.get("statements", limit=1)["results"])


def admin_paths(product):
    """Each list as it opens, with a search that finds nothing, and with the last choices of each of its filters."""
    from django.apps import apps
    from django.contrib import admin

    import tokentriage.admin  # noqa: F401

    for model in filter(admin.site.is_registered, apps.get_models()):
        yield (path := f"admin/{model._meta.app_label}/{model._meta.model_name}/")
        if admin.site.get_model_admin(model).search_fields:
            yield f"{path}?q=no-such"
        for choices in product.http.get(f"/tt/{path}").text.split("<details data-filter-title")[1:]:
            yield from (path + query for query in re.findall(r'href="(\?[^"]+)"', choices.split("</details>")[0])[-3:])


def sign_in(product):
    from django.contrib.auth.models import User
    from django.test import Client

    browser = Client()
    browser.force_login(User.objects.get_or_create(username="bench", is_superuser=True)[0])
    product.http.cookies.update({name: cookie.value for name, cookie in browser.cookies.items()})


def show(name, milliseconds):
    print(f"{milliseconds:>10,.0f} ms  {name}", flush=True)


def time_reads(product, paths, times):
    for path in paths:
        show(path, rig.timed(lambda path=path: product.http.get(path).raise_for_status(), times))


def import_prices(product, content, query=""):
    headers = {"authorization": f"Bearer {product.token}"}
    product.http.post(f"/tt/api/v1/prices/snapshots{query}", content=content, headers=headers).raise_for_status()


def reprice(product, content):
    def done():
        import_prices(product, content)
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


def jobs(product):
    from evidence_app.models import BandEdge
    from tests.support.prices import HEADER, listed

    show("reprice", reprice(product, f"{HEADER}openai,gpt-4o,1.{int(time.time()) % 1000},2"))
    thousands = next(count for count in itertools.count(10) if not BandEdge.objects.filter(tokens=count * 1000))
    band = {f"{side}_cost_per_token_above_{thousands}k_tokens": 3e-6 for side in ("input", "output")}
    show("reprice with a new long-context threshold", reprice(product, listed(m=(1, 2, band))))
    since = datetime.now(UTC) - timedelta(days=30)
    contract = f"provider,model,discount_percent,effective_from\nopenai,*,10,{since:%F}\nanthropic,*,10,{since:%F}"
    rates = HEADER + "\n".join(f"openai,house-{number},1,2" for number in range(10_000))
    for name, content in (("a contract", contract), ("10,000 own rates", rates)):
        show(f"preview {name}", rig.timed(lambda content=content: import_prices(product, content, "?dry_run=true"), 1))
    show("reprice for a contract that began 30 days ago", reprice(product, contract))
    month = f"{datetime.now(UTC).replace(day=1) - timedelta(days=1):%Y-%m}"
    show("erase a namespace", rig.timed(lambda: product.post("cache/erase", namespace="user-7"), 1))
    show("close a month", rig.timed(lambda: product.post("statements", month=month), 1))
    path = f"/tt/api/v1/statements/{product.get('statements', limit=1)['results'][0]['id']}"
    time_reads(product, (path, f"{path}/xlsx"), 1)
    with tempfile.NamedTemporaryFile() as saved:
        Path(saved.name).write_bytes(product.http.get(path).content)
        show("verify", rig.timed(lambda: product.run("verify", saved.name), 1))


def main():
    parts = ["api", "pages", "admin", "jobs", "exports"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--keep", help="a folder to keep the data in")
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--times", type=int, default=5, help="each read is the median of this many")
    options = parser.parse_args()
    with (
        rig.scratch(options.keep) as folder,
        Product(folder, "http://127.0.0.1:9", TOKENTRIAGE_EMBEDDER="off") as product,
    ):
        rig.enter(product.start())
        if not product.get("cache/stats")["requests"]:
            show("loading", rig.timed(lambda: load(options.rows), 1))
        furnish()
        sign_in(product)
        if "api" in options.only:
            time_reads(product, [*(f"/tt/api/v1/{path}" for path in api_paths(product)), "/metrics"], options.times)
        for part, paths in (("pages", page_paths), ("admin", admin_paths)):
            if part in options.only:
                time_reads(product, (f"/tt/{path}" for path in paths(product)), options.times)
        if "jobs" in options.only:
            jobs(product)
        if "exports" in options.only:
            for path, days in (("requests.csv", 1), ("requests.csv", 10), ("requests.jsonl", 1), ("focus.csv", 10)):
                export(product, path, days)


if __name__ == "__main__":
    main()
