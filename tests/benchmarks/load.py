"""A load generator and a mock upstream, both light enough to share one core with Postgres and Redis."""

import asyncio
import json
import random
import statistics
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

import httptools
import uvloop

from tests.support import clouds, replies

_VOCABULARY = """account balance card charge delivery invoice refund order plan renewal address transfer limit statement
password device export report schedule discount warranty parcel upgrade receipt currency branch"""
_WORDS = _VOCABULARY.split()


def prose(seed, size):
    words = random.Random(seed).choices(_WORDS, k=size // 5)
    return " ".join(words)[:size]


def chat_body(number, size=6000, stream=False, system=prose(0, 6000)):  # noqa: B008
    """A support bot's request: a long system prompt and a short question of its own."""
    text = (system * (size // len(system) + 1))[: size - 260]
    asked = f"How do I change the {_WORDS[number % 26]} on my {_WORDS[number // 26 % 26]}, reference {number}?"
    messages = f'[{{"role":"system","content":"{text}"}},{{"role":"user","content":"{asked}"}}]'
    streaming = ',"stream":true' if stream else ""
    return f'{{"model":"gpt-4o-mini","messages":{messages}{streaming}}}'.encode()


def http_post(path, key, body):
    head = (
        f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {key}\r\ncontent-type: application/json\r\n"
    )
    return f"{head}accept: application/json\r\nuser-agent: bench\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


@dataclass
class Result:
    seconds: float = 0
    latencies: list = field(default_factory=list)
    statuses: Counter = field(default_factory=Counter)

    @property
    def count(self):
        return len(self.latencies)

    @property
    def per_second(self):
        return self.count / self.seconds

    def milliseconds(self, percentile):
        return 1000 * statistics.quantiles(self.latencies, n=100, method="inclusive")[percentile - 1]


class _Connection(asyncio.Protocol):
    def __init__(self, requests, deadline, result):
        self.requests, self.deadline, self.result = requests, deadline, result
        self.parser = httptools.HttpResponseParser(self)
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        self.send()

    def send(self):
        request = next(self.requests, None) if time.perf_counter() < self.deadline else None
        if request is None:
            self.done.set_result(None)
            self.transport.close()
        else:
            self.sent_at = time.perf_counter()
            self.transport.write(request)

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_message_complete(self):
        self.result.latencies.append(time.perf_counter() - self.sent_at)
        self.result.statuses[self.parser.get_status_code()] += 1
        self.send()

    def connection_lost(self, error):
        if not self.done.done():
            self.done.set_exception(error or ConnectionError("the server closed a connection"))


def run_load(port, requests, connections=32, seconds=600):
    """Each connection sends its next request when the last is answered, until they or the time run out."""

    async def run():
        loop, result, began = asyncio.get_running_loop(), Result(), time.perf_counter()
        opened = [
            await loop.create_connection(lambda: _Connection(requests, began + seconds, result), "127.0.0.1", port)
            for _ in range(connections)
        ]
        await asyncio.wait_for(asyncio.gather(*(connection.done for _, connection in opened)), seconds + 120)
        result.seconds = time.perf_counter() - began
        return result

    requests = iter(requests)
    result = uvloop.run(run())
    assert set(result.statuses) == {200}, result.statuses
    return result


def plain_reply(content, headers=None):
    body, fields = replies.dumps(content), {"content-type": "application/json"} | (headers or {})
    head = "".join(f"{name}: {value}\r\n" for name, value in (fields | {"content-length": len(body)}).items())
    return [f"HTTP/1.1 200 OK\r\n{head}\r\n".encode() + body]


def streamed_reply(events, content_type=b"text/event-stream"):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n" % content_type
    return [head, *(b"%x\r\n%b\r\n" % (len(event), event) for event in [*events, b""])]


_ANSWER, _STREAMED, _FRAMES = prose(1, 900), " ".join(_WORDS[:21]), clouds.EVENT_STREAM["content-type"].encode()
# By the end of their path. The streams have the words of chat's.
_CLOUDS = {
    b"generateContent": plain_reply(clouds.generated(_ANSWER)),
    b"streamGenerateContent": streamed_reply(clouds.generated_stream(_STREAMED)),
    b"rawPredict": plain_reply(replies.message(_ANSWER, "claude-sonnet-4-6")),
    b"streamRawPredict": streamed_reply(replies.message_stream(_STREAMED, "claude-sonnet-4-6")),
    b"converse": plain_reply(clouds.conversed(_ANSWER)),
    b"converse-stream": streamed_reply(clouds.converse_stream(_STREAMED), _FRAMES),
    b"invoke": plain_reply(replies.message(_ANSWER, "claude-sonnet-4-6"), clouds.COUNTS),
    b"invoke-with-response-stream": streamed_reply(clouds.invoked_stream(_STREAMED), _FRAMES),
}
_DOWN = [b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 2\r\n\r\n{}"]


class _Upstream(asyncio.Protocol):
    """Answers at once. GET tells how many calls it has had, and GET /down or /up says whether it fails them."""

    is_down = False
    calls = 0
    plain = plain_reply(replies.chat(_ANSWER))
    stream = streamed_reply(replies.chat_stream(_STREAMED))  # 24 chunks, then [DONE].

    def connection_made(self, transport):
        self.transport, self.parser, self.ending = transport, httptools.HttpRequestParser(self), b""

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_url(self, url):
        self.verb = url.partition(b"?")[0].replace(b":", b"/").rpartition(b"/")[2]

    def on_body(self, body):
        self.ending = self.ending[-200:] + body

    def on_message_complete(self):
        if self.parser.get_method() == b"GET":
            _Upstream.is_down = {b"down": True, b"up": False}.get(self.verb, _Upstream.is_down)
            pieces = plain_reply({"calls": _Upstream.calls})
        elif _Upstream.is_down:
            pieces = _DOWN
        else:
            _Upstream.calls += 1
            chat = self.stream if b'"stream":true' in self.ending.replace(b": ", b":") else self.plain
            pieces = _CLOUDS.get(self.verb, chat)
        self.ending = b""
        for piece in pieces:
            self.transport.write(piece)


async def _serve_upstream(port):
    await asyncio.get_running_loop().create_server(_Upstream, "127.0.0.1", port, backlog=2048)
    print(json.dumps({"port": port}), flush=True)
    await asyncio.to_thread(sys.stdin.read)  # Ends with its parent.


if __name__ == "__main__":
    uvloop.run(_serve_upstream(int(sys.argv[1])))
