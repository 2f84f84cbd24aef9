import os
import random
import socket
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

_KEPT = ("TOKENTRIAGE_TEST_DATA", "TOKENTRIAGE_CACHE_DIR")
NO_CLOUD_IDENTITY = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "NO_GCE_CHECK": "true",
    "CLOUDSDK_CONFIG": "/nonexistent",
}
"""These keep the clouds' libraries from the developer's own identity, and from any metadata server."""


def without_product_variables():
    """So that no test can reach a real provider, or the developer's own data."""
    prefixes = ("TOKENTRIAGE_", "OPENAI_", "ANTHROPIC_", "AWS_", "GOOGLE_", "GEMINI_", "AZURE_")
    kept = {name: value for name, value in os.environ.items() if name in _KEPT or not name.startswith(prefixes)}
    return kept | NO_CLOUD_IDENTITY


def public_data(name):
    path = Path(os.environ.get("TOKENTRIAGE_TEST_DATA", "/nonexistent")) / name
    if not path.exists():
        pytest.skip(f"needs {name} in the folder TOKENTRIAGE_TEST_DATA")
    return path


def free_port():
    """A port that nothing else will take: the kernel gives out none so low, and other tests see the claim on it."""
    while True:
        address = ("127.0.0.1", random.SystemRandom().randrange(20_000, 32_000))
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(address)
            socket.create_server(address).close()
            claim.detach()  # Held until this process ends.
            return address[1]


def eventually(check, seconds=60):
    """The first true value that `check` returns. The deadline is long, since it only has to end a failing test."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while True:
        is_last_try = time.monotonic() > deadline
        if value := check():
            return value
        assert not is_last_try, f"still {value!r} after {seconds} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)


def wait_until(moment):
    """Waits for the wall clock, in a test of something that ages or expires."""
    time.sleep(max(moment - time.time(), 0))


@contextmanager
def frozen(*processes):
    """Keeps the processes suspended for the length of the block."""
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
