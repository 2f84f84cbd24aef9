import os
import socket
import time
from pathlib import Path

import pytest

_KEPT = ("TOKENTRIAGE_TEST_DATA", "TOKENTRIAGE_CACHE_DIR")


def without_product_variables():
    """So that no test can reach a real provider, or the developer's own data."""
    prefixes = ("TOKENTRIAGE_", "OPENAI_", "ANTHROPIC_")
    return {name: value for name, value in os.environ.items() if name in _KEPT or not name.startswith(prefixes)}


def public_data(name):
    path = Path(os.environ.get("TOKENTRIAGE_TEST_DATA", "/nonexistent")) / name
    if not path.exists():
        pytest.skip(f"needs {name} in the folder TOKENTRIAGE_TEST_DATA")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(check, seconds=10):
    """The first true value that `check` returns."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.04)
    return value
