"""The long-running children of `serve`: `python -m tokentriage.processes web FD` and `… recorder`."""

import gc
import resource
import signal
import socket
import sys
import threading
from contextlib import suppress

import django
import uvicorn
from django.conf import settings


def web(fd: str) -> None:
    with suppress(ValueError, OSError):  # Each stream holds two sockets, and the usual limit is 1,024.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    config = uvicorn.Config(
        "tokentriage.asgi:application",
        loop="uvloop",
        http="httptools",
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=4096,
        # Longer than any common client or load balancer keeps an idle connection, so that they close it first.
        timeout_keep_alive=95,
        timeout_graceful_shutdown=round(settings.ENVIRONMENT.shutdown_seconds),
    )
    config.load()
    _collect_garbage_less_often()
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(fd))])


def recorder() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    django.setup()
    from evidence_app.recorder import Recorder  # Its models need Django set up.

    _collect_garbage_less_often()
    Recorder(settings.DATA_FOLDER.journal).run(stopping.is_set)


def _collect_garbage_less_often() -> None:
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


if __name__ == "__main__":
    if sys.argv[1] == "web":
        web(sys.argv[2])
    else:
        recorder()
