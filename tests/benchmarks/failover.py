"""Fails the first of two upstreams under load, and checks every reply and every row."""

import argparse
import itertools
import threading
import time
from contextlib import ExitStack
from decimal import Decimal

import httpx
import psycopg

from tests.benchmarks import rig
from tests.benchmarks.load import chat_body, http_post, run_load
from tests.support.clouds import upstream
from tests.support.product import CHAT, Product

USD_A_CALL = {"openai": Decimal("0.00039"), "azure": Decimal("0.00039") * Decimal("1.1")}
_CALM_SECONDS = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=30, help="how long each outage lasts")
    seconds = parser.parse_args().seconds
    with (
        rig.scratch() as folder,
        rig.mock_upstream() as second,
        Product(folder, second.url, TOKENTRIAGE_EMBEDDER="off") as product,
    ):
        product.start(workers=2)
        for outage in ("answers 503", "is killed"):
            with ExitStack() as running:
                run(product, running, second, outage, seconds)


def run(product, running, second, outage, seconds):
    first, tenant, before = (
        running.enter_context(rig.mock_upstream()),
        product.tenant(budget={"usd": 10**6}),
        second.calls(),
    )
    # The fallback is in a data zone, so that a row priced at the wrong upstream would show.
    spare = upstream(product, second, "openai", provider="azure", models={"gpt-4o-mini": "eu/gpt-4o-mini"})[3:]
    start = upstream(product, first, "openai", fallbacks=[spare])

    def fail_and_recover():
        time.sleep(_CALM_SECONDS)
        if outage == "is killed":
            running.close()
        else:
            httpx.get(f"{first.url}/down", trust_env=False)
        time.sleep(seconds)
        if outage == "is killed":
            running.enter_context(rig.mock_upstream(first.port))
        else:
            httpx.get(f"{first.url}/up", trust_env=False)

    (thread := threading.Thread(target=fail_and_recover)).start()
    load = (http_post(start + CHAT, tenant.key, chat_body(number, stream=number % 2)) for number in itertools.count())
    result = run_load(product.port, load, seconds=seconds + 4 * _CALM_SECONDS)  # It fails on any status but 200.
    thread.join()
    tenant.stats(requests=result.count)
    with psycopg.connect(product.servers.database_url) as connection:
        groups = connection.execute(
            "SELECT upstream, error, usage_source, cost_usd, count(*), count(failed_attempts) FROM evidence_app_row "
            "WHERE key_id = %s GROUP BY 1, 2, 3, 4 ORDER BY 1, 2",
            [tenant.key_id],
        ).fetchall()
    print(f"The first {outage} for {seconds} s: {result.count:,} requests, p99 {result.milliseconds(99):.0f} ms.")
    for name, error, source, usd, rows, moved_on in groups:
        print(f"  {name}: {rows:,} rows at ${usd.normalize()}, {moved_on} after a failed attempt")
        assert (error, source, usd) == ("", "provider", USD_A_CALL["azure" if name == spare else "openai"])
    assert sum(rows for name, *_, rows, _ in groups if name == spare) == second.calls() - before


if __name__ == "__main__":
    main()
