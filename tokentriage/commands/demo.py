"""`demo`: the whole product on a data folder of its own, made anew each time."""

import os
import shutil
import socket

from tokentriage.commands import serve
from tokentriage.runtime import SetUpError, embedded
from tokentriage.runtime.environment import Environment
from tokentriage.runtime.folder import DataFolder
from tokentriage.runtime.locks import is_held
from tokentriage.runtime.supervisor import Supervisor

_KEPT = ("TOKENTRIAGE_CACHE_DIR", "TOKENTRIAGE_EMBEDDER_DIR")


def run(port: int) -> None:
    data_dir = DataFolder(Environment.read()).path / "demo-data"
    # Nothing of a real installation may reach the demo: not its servers, and not its provider keys.
    for name in Environment.variables().keys() - set(_KEPT):
        os.environ.pop(name, None)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        provider = f"http://127.0.0.1:{probe.getsockname()[1]}"
    os.environ.update(
        TOKENTRIAGE_DATA_DIR=str(data_dir),
        TOKENTRIAGE_OPENAI_BASE_URL=f"{provider}/v1",
        TOKENTRIAGE_ANTHROPIC_BASE_URL=provider,
        OPENAI_API_KEY="demo",
        ANTHROPIC_API_KEY="demo",
    )
    earlier = DataFolder(Environment.read())
    if is_held(embedded.serving_lock(earlier)):
        raise SetUpError("The demo is already running. Stop it first.")
    with Supervisor(earlier.run):  # Ends what a killed demo left.
        pass
    shutil.rmtree(data_dir)
    DataFolder(Environment.read()).demo_mark.touch()
    serve.run("127.0.0.1", port, workers=1, with_celery=True)
