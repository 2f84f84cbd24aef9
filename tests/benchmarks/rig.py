"""The processes that a benchmark runs, and the cores that they run on."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import django
import httpx
import psutil

from tests.support.environment import eventually, free_port, without_product_variables
from tokentriage.runtime import programs
from tokentriage.runtime.environment import Environment

CHECKOUT = Path(__file__).parents[2]
LITELLM = "litellm[proxy]==1.108.22"
LITELLM_KEY = "sk-benchmark-only-" + "0" * 24
_OFFLINE = ("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "MODEL_COST_MAP", "POLICY_TEMPLATES")


def split_cores():
    """Move this process, and so all that it starts, to one core. Returns the other."""
    worker_core, shared_core, *_ = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {shared_core})
    return worker_core


def pin(process, core):
    for thread in process.threads():
        os.sched_setaffinity(thread.id, {core})


def cpu_seconds(*roots):
    total = 0
    for process in (member for root in roots for member in (root, *root.children(recursive=True))):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def scratch(kept=None):
    """A kept folder lets a second run skip the loading."""
    if kept:
        Path(kept).mkdir(exist_ok=True)
        yield Path(kept)
        return
    with tempfile.TemporaryDirectory(prefix="tt-bench-") as folder:
        yield Path(folder)


@contextmanager
def running(command, **options):
    with subprocess.Popen([str(part) for part in command], **options) as process:
        try:
            yield psutil.Process(process.pid), process
        finally:
            process.terminate()


class Upstream:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def calls(self):
        return httpx.get(self.url, trust_env=False).json()["calls"]


@contextmanager
def mock_upstream(port=None):
    port, pipes = port or free_port(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with running([sys.executable, "-m", "tests.benchmarks.load", port], cwd=CHECKOUT, **pipes) as (_, process):
        process.stdout.readline()
        yield Upstream(port)


@contextmanager
def litellm(upstream):
    """LiteLLM's proxy with its Redis cache, and with everything that would call outside switched off."""
    environment = Path(os.environ.get("LITELLM_VENV", CHECKOUT / ".venv-litellm"))
    if not (environment / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/pip", "install", "--quiet", LITELLM], check=True)
    port, redis_port = free_port(), free_port()
    model = {"model": "openai/gpt-4o-mini", "api_base": f"{upstream.url}/v1", "api_key": "sk-mock"}
    cache = {"type": "redis", "host": "127.0.0.1", "port": redis_port, "ttl": 3600}
    config = {
        "model_list": [{"model_name": "gpt-4o-mini", "litellm_params": model}],
        "litellm_settings": {"cache": True, "cache_params": cache, "telemetry": False},
        "general_settings": {"master_key": LITELLM_KEY},
    }
    variables = without_product_variables() | {f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE}
    variables |= {
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "LITELLM_TELEMETRY": "False",
        "DO_NOT_TRACK": "1",
    }
    # Should anything still try, it meets a closed port on this machine.
    variables |= dict.fromkeys(("HTTPS_PROXY", "https_proxy"), f"http://127.0.0.1:{free_port()}") | {
        "NO_PROXY": "127.0.0.1"
    }
    valkey = programs.installed(Environment.read().cache_dir) / "valkey-server"
    with scratch() as folder, (folder / "log").open("w") as log:
        (folder / "config.yaml").write_text(json.dumps(config))
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": log, "env": variables}
        command = [environment / "bin/litellm", "--config", "config.yaml", "--host", "127.0.0.1", "--port", port]
        with (
            running([valkey, "--bind", "127.0.0.1", "--port", redis_port, "--save", ""], **options) as (redis, _),
            running([*command, "--num_workers", 1], **options) as (proxy, handle),
        ):
            eventually(lambda: handle.poll() is not None or _answers(port), seconds=180)
            assert handle.poll() is None, (folder / "log").read_text()
            yield port, proxy, redis


def _answers(port):
    with suppress(httpx.HTTPError):
        return httpx.get(f"http://127.0.0.1:{port}/health/liveliness", trust_env=False).is_success
    return False


def enter(product):
    """Set Django up in this process, on the product's data."""
    os.environ.update(product.environment, DJANGO_SETTINGS_MODULE="tokentriage.settings")
    django.setup()


def timed(action, times=5):
    """The median, in milliseconds."""
    durations = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        durations.append(1000 * (time.perf_counter() - began))
    return statistics.median(durations)
