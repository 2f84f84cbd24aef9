import json
from decimal import Decimal

import pytest
from click.testing import CliRunner

from tests.support import traces
from tokentriage.cli import main


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "tests.settings")  # Put back afterwards, as the command sets it.

    def run(log, *options):
        path = traces.write(tmp_path / "log.jsonl", log) if isinstance(log, list) else log
        done = CliRunner().invoke(
            main, ["simulate", str(path), "--json", "--no-semantic", *map(str, options)], catch_exceptions=False
        )
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout, parse_float=Decimal)

    return run
