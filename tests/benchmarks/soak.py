"""1,000 slow streams at once on one worker, then a soak in which a third of the streams are abandoned.

`python -m tests.benchmarks.soak` prints the worker's memory, tasks and connections as it goes.
"""

import argparse
import asyncio
import itertools
import resource
import time
from collections import Counter
from contextlib import closing

import aiohttp
import psutil

from tests.benchmarks.rig import scratch
from tests.support import replies
from tests.support.environment import eventually
from tests.support.product import CHAT, Product, question
from tests.support.provider import Provider, Script

_EVENTS = replies.chat_stream(" ".join(["word"] * 36))
_LARGE = [*[replies.chunk({"content": "x" * 2**16})] * 400, *_EVENTS]


class Soak:
    def __init__(self, product, provider):
        self.product, self.provider, self.tenant = product, provider, product.tenant()
        self.headers = {"x-api-key": self.tenant.colleague(budget={"usd": 100_000}).key}
        (self.worker,) = product.children("processes web")
        self.counts, self.began = Counter(), time.monotonic()
        self._numbers = itertools.count()

    async def run(self, streams, seconds, rate):
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=1)
        async with aiohttp.ClientSession(self.product.url, headers=self.headers, connector=connector) as self.session:
            print(f"{'':18}{'s':>6}{'sent':>8}{'worker MB':>11}{'all MB':>8}{'tasks':>7}{'sockets':>9}{'files':>7}")
            await self.report("idle", pause=2)
            self.provider.answer = lambda call: Script(_EVENTS, pause=0.75)
            slow = asyncio.gather(*(self.ask(next(self._numbers)) for _ in range(streams)))
            await self.report(f"{streams:,} streams", pause=20)
            assert sum(not call.finished for call in self.provider.calls) == streams
            await slow
            await self.report("after them", pause=20)
            self.provider.answer = lambda call: Script(_LARGE) if b"Large" in call.body else Script(_EVENTS, pause=0.02)
            for part in range(10):
                await self.keep_asking(seconds / 10, rate, large=part == 0)
                await self.report("soak")
            await self.report("idle again", pause=20)

    async def keep_asking(self, seconds, rate, large):
        began = time.monotonic()
        async with asyncio.TaskGroup() as group:
            if large:
                group.create_task(self.ask("Large"))
            for turn in range(int(seconds * rate)):
                await asyncio.sleep(began + turn / rate - time.monotonic())
                group.create_task(self.ask(next(self._numbers), abandon=turn % 3 == 0))
        self.provider.calls = [call for call in self.provider.calls if not (call.finished or call.cut_off)]

    async def ask(self, number, abandon=False):
        self.counts["sent"] += 1
        async with self.session.post(CHAT, json=question(f"Question {number}", stream=True)) as response:
            assert response.status == 200
            if abandon:
                await response.content.readany()
                response.close()
            else:
                assert (await response.read()).endswith(replies.DONE)
        self.counts["abandoned" if abandon else "completed"] += 1

    async def report(self, name, pause=0):
        await asyncio.sleep(pause)
        tasks = (await asyncio.to_thread(self.product.readiness))["tasks"]
        everything = psutil.Process(self.product.process.pid).children()
        own, total = self.worker.memory_info().rss / 2**20, sum(p.memory_info().rss for p in everything) / 2**20
        print(
            f"{name:18}{time.monotonic() - self.began:>6.0f}{self.counts['sent']:>8,}{own:>11.1f}{total:>8.0f}"
            f"{tasks:>7,}{len(self.worker.net_connections('tcp')):>9,}{self.worker.num_fds():>7,}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=10, help="New streams a second.")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with scratch() as folder, closing(Provider()) as provider, Product(folder, provider.url) as product:
        soak = Soak(product.start().with_embedder(), provider)
        asyncio.run(soak.run(options.streams, options.seconds, options.rate))
        rows = soak.tenant.stats(requests=soak.counts["sent"])["requests"]
        eventually(lambda: all(call.finished or call.cut_off for call in provider.calls))
        assert "Traceback" not in product.log, product.log
        print(", ".join(f"{name} {count:,}" for name, count in (dict(soak.counts) | {"rows": rows}).items()))


if __name__ == "__main__":
    main()
