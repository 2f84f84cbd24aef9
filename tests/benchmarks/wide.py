"""Each endpoint at several sizes, and the jobs that grow with keys, rules and entries."""

import itertools
import random
import time

from tests.benchmarks import rig
from tests.benchmarks.load import chat_body, http_post, prose, run_load
from tests.support import replies
from tests.support.environment import eventually
from tests.support.product import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, Product, question, status
from tests.support.provider import Provider, Script

_numbers = itertools.count()
SIZES = {"1 KB": 1000, "100 KB": 100_000, "10 MB": 10_000_000}


def show(name, *milliseconds):
    print(f"{name:<62}" + "".join(f"{value:>12,.1f} ms" for value in milliseconds), flush=True)


def miss_and_hit(name, tenant, provider, path, make):
    """A miss is shown less the time of the same call made straight to the mock."""
    bodies = [replies.dumps(make(next(_numbers))) for _ in range(5)]
    direct = rig.timed(lambda: tenant.product.http.post(provider.url + path, content=bodies[0]))

    def send(queue, expected):
        assert status(tenant.send(next(queue), path)) == expected

    missing, repeated = iter(bodies), iter(bodies)
    show(name, rig.timed(lambda: send(missing, "miss")) - direct, rig.timed(lambda: send(repeated, "hit")))
    provider.calls.clear()


def endpoints(tenant, provider):
    print(f"{'':<62}{'miss, added':>15}{'hit':>15}")
    shapes = {
        CHAT: lambda text: question(text),
        MESSAGES: lambda text: question(text, "claude-sonnet-4-5", max_tokens=99),
        RESPONSES: lambda text: {"model": "gpt-4o-mini", "input": text},
        EMBEDDINGS: lambda text: {"model": "text-embedding-3-small", "input": text},
    }
    for (label, size), (path, shape), stream in itertools.product(SIZES.items(), shapes.items(), (False, True)):
        if not (stream and path == EMBEDDINGS):
            text = prose(size, 10_000)[:size] * (size // 10_000 or 1)
            make = lambda number: shape(f"{number} {text}") | ({"stream": True} if stream else {})  # noqa: B023, E731
            miss_and_hit(f"{path}, {label}{', streamed' * stream}", tenant, provider, path, make)
    for chunks in (4000, 40_000):
        events = replies.chat_stream(" ".join(["word"] * chunks))
        pieces = [b"".join(events[start : start + 50]) for start in range(0, len(events), 50)]
        provider.answer = lambda call, pieces=pieces: Script(pieces)
        miss_and_hit(f"a stream of {chunks:,} chunks", tenant, provider, CHAT, lambda n: question(str(n), stream=True))


def batches(tenant, provider):
    def batch(first):
        return {"model": "text-embedding-3-small", "input": [f"Passage {first + n}" for n in range(2048)]}

    def vectors(count):
        data = [{"index": index, "embedding": "A" * 8192} for index in range(count)]
        return Script(replies.dumps({"data": data, "usage": {"prompt_tokens": 9 * count}}))

    scripts = {count: vectors(count) for count in (1024, 2048)}
    provider.answer = lambda call: scripts[len(call.json["input"])]
    miss_and_hit("2,048 embeddings", tenant, provider, EMBEDDINGS, lambda number: batch(number * 10**4))
    tenant.rule(split_embeddings=True, priority=1)
    for name, first in (("none", -(10**4)), ("half", 1024 - 10**4), ("all", 512 - 10**4)):
        show(
            f"2,048 embeddings, split, {name} cached", rig.timed(lambda at=first: tenant.send(batch(at), EMBEDDINGS), 1)
        )
    provider.reset()


def many_keys_and_rules(product, tenant):
    from cache_app.models import ProxyKey, Rule

    def hits_a_second():
        return run_load(product.port, itertools.repeat(http_post(CHAT, tenant.key, chat_body(0))), seconds=2).per_second

    few, project = hits_a_second(), ProxyKey.objects.get(pk=tenant.key_id).project
    for keys, rules in ((10_000, 500), (100_000, 5000)):
        numbers = range(ProxyKey.objects.count(), keys)
        ProxyKey.objects.bulk_create(ProxyKey(project=project, name=str(n), digest=f"{n:064x}") for n in numbers)
        numbers = range(Rule.objects.count(), rules)
        Rule.objects.bulk_create(Rule(project=project, model=f"model-{n}*", priority=0) for n in numbers)
        time.sleep(6)
        print(f"{keys:,} keys and {rules:,} rules: hits at {hits_a_second() / few:.0%} of the rate with one of each")
        show("  a new key, and its first request", rig.timed(lambda: tenant.colleague().send().raise_for_status()))
        for path in ("keys", "cache/rules", "cache/evidence", "opportunities"):
            show(f"  {path}", rig.timed(lambda path=path: product.get(path), 3))


def jobs(product, tenant):
    from tests.support.prices import HEADER

    with rig.mock_upstream() as upstream:
        product.post("upstreams", name="fast", provider="openai", base_url=f"{upstream.url}/v1", api_key="mock")
        run_load(product.port, (http_post(f"/u/fast{CHAT}", tenant.key, chat_body(n, 400)) for n in range(100_000)))
    eventually(lambda: not list((product.data / "journal").glob("*.journal1")), seconds=60)
    show("backup, with 100,000 rows and entries", rig.timed(lambda: product.run("backup", product.folder / "saved"), 1))
    show("purge of 100,000 entries", rig.timed(lambda: product.post("cache/purge", project=tenant.project), 1))
    rates = product.folder / "rates.csv"
    rates.write_text(HEADER + "".join(f"openai,model-{n},{random.randint(1, 9)},12\n" for n in range(10_000)))
    show("prices import, 10,000 own rates", rig.timed(lambda: product.run("prices", "import", rates), 1))
    show("--help", rig.timed(lambda: product.run("--help")))
    product.stop()
    show("a warm serve, until it answers", rig.timed(lambda: product.start().readiness(), 1))


def main():
    provider = Provider()
    with rig.scratch() as folder, Product(folder, provider.url) as product:
        rig.enter(product.start().with_embedder())
        tenant = product.tenant()
        tenant.rule(semantic="off")
        endpoints(tenant, provider)
        batches(tenant, provider)
        jobs(product, tenant)
        many_keys_and_rules(product.with_embedder(), tenant)
    provider.close()


if __name__ == "__main__":
    main()
