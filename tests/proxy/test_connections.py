"""A connection cannot hold a worker's memory or sockets without ever making a request."""

import asyncio
import socket
from contextlib import suppress

import pytest
import uvicorn
from uvicorn.server import ServerState

from tokentriage.proxy import connection

REQUEST = b"GET / HTTP/1.1\r\nhost: a\r\n\r\n"
CHUNKED = b"POST /tt/login HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n0\r\n"


@pytest.mark.parametrize("start", [b"GET /", b"GET / HTTP/1.1\r\nx-long: ", CHUNKED + b"x-trailer: "])
def test_an_endless_address_header_or_trailer_is_cut_off(product, start):
    with socket.create_connection(("127.0.0.1", product.port), timeout=20) as caller, pytest.raises(ConnectionError):
        caller.sendall(start + b"a" * 64 * 2**20)


def test_headers_just_over_the_limit_are_refused_with_the_cause(product):
    with socket.create_connection(("127.0.0.1", product.port), timeout=20) as caller:
        caller.sendall(b"GET /healthz HTTP/1.1\r\nx-long: ".ljust(connection.MAX_HEAD_BYTES, b"a") + b"\r\n\r\n")
        assert b"headers are over 256 KB" in caller.recv(4096)


def test_long_headers_are_served_time_after_time_on_one_connection(product):
    with socket.create_connection(("127.0.0.1", product.port), timeout=20) as caller:
        for method in [b"GET", b"HEAD"] * 4:
            caller.sendall(b"%b /healthz HTTP/1.1\r\nx-long: %b\r\n\r\n" % (method, b"a" * 200_000))
            assert caller.recv(4096).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize(
    ("sent", "replies"), [(b"", 0), (REQUEST[:-2], 0), (REQUEST, 1), (REQUEST + REQUEST[:-2], 1)], ids=repr
)
def test_a_stuck_connection_is_closed_but_never_during_a_slow_reply(monkeypatch, sent, replies):
    monkeypatch.setattr(connection, "HEAD_SECONDS", 0.2)

    async def slow(scope, receive, send):
        await asyncio.sleep(0.7)
        await send({"type": "http.response.start", "status": 204, "headers": []})
        await send({"type": "http.response.body"})

    async def converse():
        config, state = uvicorn.Config(slow, log_config=None, timeout_keep_alive=600), ServerState()
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: connection.Connection(config, state, {}), "127.0.0.1") as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(sent)
            received = await asyncio.wait_for(reader.read(), 20)
            writer.close()
            with suppress(ConnectionError):
                await writer.wait_closed()
            return received

    assert asyncio.run(converse()).count(b"HTTP/1.1 204") == replies
