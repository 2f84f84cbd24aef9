"""Uploads, downloads and batches at several sizes: their time, and how much the worker's memory grows."""

import json
import threading
import time
from contextlib import contextmanager

from tests.benchmarks import rig
from tests.support import replies
from tests.support.account import Account
from tests.support.environment import eventually
from tests.support.product import CHAT, Product, question
from tests.support.provider import Provider, Script


@contextmanager
def measured(name, process):
    done, sizes = threading.Event(), [process.memory_info().rss]

    def watch():
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    (thread := threading.Thread(target=watch)).start()
    began = time.perf_counter()
    try:
        yield
    finally:
        done.set()
        thread.join()
    print(
        f"{name:<50}{time.perf_counter() - began:>7.2f} s, memory grew {(max(sizes) - sizes[0]) / 2**20:.0f} MB",
        flush=True,
    )


def upload(tenant, content, purpose):
    headers, files = {"x-api-key": tenant.key}, {"file": ("a.jsonl", content)}
    return (
        tenant.product.http.post("/v1/files", data={"purpose": purpose}, files=files, headers=headers)
        .raise_for_status()
        .json()["id"]
    )


def files(tenant, provider, worker):
    for megabytes in (1, 25, 250):
        content = bytes(range(256)) * 4000 * megabytes
        provider.will({"id": f"file-{megabytes}"})
        with measured(f"Upload of {megabytes} MB", worker):
            name = upload(tenant, content, "user_data")
        provider.will(
            [content[at : at + 2**20] for at in range(0, len(content), 2**20)],
            headers={"content-type": "application/octet-stream"},
        )
        with measured(f"Download of {megabytes} MB", worker):
            assert tenant.send(b"", f"/v1/files/{name}/content", method="GET").content == content
        provider.reset()


def batches(product, provider, worker, celery):
    for size in (500, 50_000):
        tenant, account = product.tenant(), Account()
        provider.answer = provider.account = account
        lines = b"\n".join(
            replies.dumps({"custom_id": str(number), "url": CHAT, "body": question(f"Words {number}. " * 100)})
            for number in range(size)
        )
        account.contents[(file := account.add("files"))["id"]] = lines
        provider.scripts.append(Script(file))
        with measured(f"Upload and check of a batch of {size:,}, {len(lines) / 1e6:.0f} MB", worker):
            name = upload(tenant, lines, "batch")
        batch = json.loads(tenant.send({"input_file_id": name, "endpoint": CHAT}, "/v1/batches").content)
        account.finish(batch["id"])
        with measured("  from its end until it is metered, in Celery", celery):
            eventually(
                lambda tenant=tenant, size=size: (
                    product.get("cache/stats", project=tenant.project)["requests"] == size + 2
                ),
                300,
            )


def main():
    provider = Provider()
    with rig.scratch() as folder, Product(folder, provider.url, TOKENTRIAGE_EMBEDDER="off") as product:
        tenant = product.start().tenant()
        [worker], [celery] = product.children("processes web"), product.children("--pool=threads")
        files(tenant, provider, worker)
        batches(product, provider, worker, celery)
    provider.close()


if __name__ == "__main__":
    main()
