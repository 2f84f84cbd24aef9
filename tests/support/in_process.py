"""A web worker in this process, driven through its ASGI interface. Its rows are read from its journal."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import dataclass

import msgspec
from django.conf import settings

from evidence_app.core.outcome import Outcome
from evidence_app.journal.segments import Record, list_segments, read_frames
from tests.support.product import CHAT
from tokentriage.proxy import pipeline
from tokentriage.proxy.http.exchange import Client
from tokentriage.proxy.worker.resources import running_worker


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes
    rows_at_end: list
    """What the journal held when the reply's last byte went out."""


def journalled_rows():
    frames = [frame for path in list_segments(settings.DATA_FOLDER.journal) for frame in read_frames(path.read_bytes())]
    return [msgspec.msgpack.decode(payload, type=Outcome) for kind, payload in frames if kind == Record.OUTCOME]


class Caller:
    def __init__(self, worker, key):
        self.worker, self.key = worker, key

    async def send(self, body, path=CHAT, headers=()):
        unread = [{"type": "http.request", "body": json.dumps(body).encode(), "more_body": False}]
        reply, has_ended = Reply(0, {}, b"", []), asyncio.Event()

        async def receive():
            if not unread:
                await has_ended.wait()
            return unread.pop() if unread else {"type": "http.disconnect"}

        async def send(message):
            if message["type"] == "http.response.start":
                reply.status = message["status"]
                reply.headers = {name.decode(): value.decode() for name, value in message["headers"]}
                return
            reply.body += message["body"]
            if message.get("more_body"):
                self.on_piece(message["body"])
            else:
                self.at_last_byte(reply)

        all_headers = [(b"authorization", f"Bearer {self.key}".encode()), *headers]
        client = Client(
            {"method": "POST", "path": path, "raw_path": path.encode(), "query_string": b"", "headers": all_headers},
            receive,
            send,
        )
        try:
            await pipeline.run(self.worker, client)
        finally:
            client.close()
            has_ended.set()
        return reply

    def on_piece(self, piece):
        pass

    def at_last_byte(self, reply):
        reply.rows_at_end = journalled_rows()


@asynccontextmanager
async def caller_with(key):
    async with running_worker(port=0) as worker:
        yield Caller(worker, key)


async def until(check):
    async with asyncio.timeout(60):
        while not check():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
