"""Starting, stopping, and coming back."""

import os
import pwd
import re
import signal
import socket
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import httpx
import psutil
import psycopg
import pytest
import redis

from tests.support.environment import eventually, free_port
from tests.support.product import CHAT, Product, question, status
from tokentriage.runtime import SetUpError, embedded
from tokentriage.runtime.environment import Environment
from tokentriage.runtime.folder import DataFolder


def alive(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def ask(product, key, **more):
    return product.http.post(CHAT, json=question(**more), headers={"x-api-key": key})


def test_a_first_start_greets_once_and_a_stop_leaves_nothing(new_product):
    product = new_product.start()
    key = re.search(r"\btt_\w+", product.log)[0]
    assert f"{product.url}/tt/" in product.log
    assert [status(ask(product, key)) for _ in range(2)] == ["miss", "hit"]
    assert stat.S_IMODE(product.data.stat().st_mode) == 0o700
    assert {connection.laddr.ip for connection in psutil.Process(product.process.pid).net_connections()} == {
        "127.0.0.1"
    }
    assert product.readiness()["status"] == "ready"

    link = re.search(r"http://\S+/setup/\S+", product.log)[0]
    product.http.get(link)
    form = {"username": "boss", "password1": "a long phrase", "password2": "a long phrase"}
    assert (
        product.http.post(link, data=form | {"csrfmiddlewaretoken": product.http.cookies["csrftoken"]}).status_code
        == 302
    )
    assert product.http.get("/tt/admin/").status_code == 200
    assert product.http.get(link).status_code == 404

    everything = psutil.Process(product.process.pid).children(recursive=True)
    assert product.children("celery", "worker")
    assert product.children("celery", "beat")
    with redis.Redis.from_url(product.servers.redis_url) as client:
        eventually(lambda: client.keys("*celery-seen"))
    assert product.stop(signal.SIGINT) == 0
    assert product.log.endswith("Stopping.\n")
    assert not alive(everything)

    product.start("--no-celery")
    assert "tt_" not in product.log
    assert "/setup/" not in product.log
    assert status(ask(product, key)) == "hit"
    eventually(lambda: product.get("cache/stats")["requests"] == 3)


def test_every_child_that_dies_is_restarted(own_product):
    own_product.environment["TOKENTRIAGE_EMBEDDER"] = "minilm"
    product = own_product.start()
    tenant = product.tenant()
    product.row(tenant.send())
    children = product.children()
    assert len(children) == 8
    for child in children:
        child.kill()
    eventually(lambda: len(set(product.children()) - set(children)) == 8)
    eventually(lambda: product.readiness()["status"] == "ready")
    assert status(tenant.send()) == "hit"
    tenant.stats(requests=2)


@pytest.mark.parametrize("children_too", [False, True])
def test_it_starts_cleanly_after_kill_9_with_every_row_and_entry(own_product, children_too):
    product = own_product.start(workers=2)
    tenant = product.tenant()
    everything = psutil.Process(product.process.pid).children(recursive=True)
    for number in range(20):
        tenant.send(question(f"Question {number % 10}"))
    for process in alive(everything) if children_too else ():
        process.suspend()
    product.stop(signal.SIGKILL)
    product.start("--no-celery")
    eventually(lambda: not alive(everything))
    assert tenant.stats(requests=20)["counts"]["hit"] == 10
    assert status(tenant.send(question("Question 9"))) == "hit"


def test_celery_keeps_its_connections_and_replaces_those_that_are_cut(own_product):
    product = own_product.start()
    # Here only Celery looks for repricings, jobs and old sessions.
    resting = "FROM pg_stat_activity WHERE state = 'idle' AND query ~ 'evidence_app_(repricing|job)|django_session'"
    with (
        psycopg.connect(product.servers.database_url, autocommit=True) as postgres,
        redis.Redis.from_url(product.servers.redis_url) as client,
    ):
        eventually(lambda: client.keys("*celery-seen"))
        since_task = f"SELECT pg_terminate_backend(pid) {resting} AND state_change < now() - interval '1 s'"
        eventually(lambda: postgres.execute(since_task).fetchall())
        assert client.delete(*client.keys("*celery-seen")) == 1
        eventually(lambda: client.keys("*celery-seen"))
    assert "Traceback" not in product.log


def test_a_stream_in_flight_finishes_when_the_product_is_stopped(own_product, provider):
    product = own_product.start("--no-celery")
    tenant = product.tenant()
    provider.will(gate=(gate := threading.Event()))
    response = tenant.send(question(stream=True), stream=True)
    product.process.terminate()
    eventually(lambda: "Stopping" in product.log and not product.is_listening)
    gate.set()
    assert response.read().endswith(b"[DONE]\n\n")
    assert product.process.wait(30) == 0
    assert not list((product.data / "journal").iterdir())


def test_commands_work_with_no_server_running_even_at_once(new_product):
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda name: new_product.run("keys", "create", "--project", "new", "--name", name), "ab"))
    assert all(re.fullmatch(r"tt_\w+\n", run.stdout) for run in runs)
    assert not [
        process for process in psutil.process_iter(["cwd"]) if str(new_product.data) in (process.info["cwd"] or "")
    ]
    assert ask(new_product.start("--no-celery"), runs[0].stdout.strip()).status_code == 200


def test_with_two_urls_it_uses_those_servers_and_checks_the_secret(product, tenant, provider, tmp_path):
    servers = {
        "TOKENTRIAGE_DATABASE_URL": product.servers.database_url,
        "TOKENTRIAGE_REDIS_URL": product.servers.redis_url,
    }
    with Product(tmp_path, provider.url, TOKENTRIAGE_EMBEDDER="off", **servers) as second:
        assert "TOKENTRIAGE_SECRET_KEY" in second.run("serve", "--port", second.port, check=False).stderr
        second.environment["TOKENTRIAGE_SECRET_KEY"] = product.servers.secret_key
        second.start("--no-celery")
        first = tenant.send()
        assert ask(second, tenant.key).content == first.content
        assert not (second.data / "postgres").exists()
        tenant.stats(requests=2)


def refusal(product, *arguments):
    done = product.run("serve", "--port", product.port, *arguments, check=False)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_port_in_use_is_named(own_product):
    with socket.create_server(("127.0.0.1", own_product.port)):
        assert f"Port {own_product.port} is in use" in refusal(own_product)


def test_a_second_serve_on_the_same_data_is_refused(product):
    assert "already running" in refusal(product, "--port", free_port())


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("TOKENTRIAGE_OPENAI_BASE_URL", "http://localhost:{port}/v1", "points back at this proxy"),
        ("TOKENTRIAGE_ANTHROPIC_BASE_URL", "api.anthropic.com", "TOKENTRIAGE_ANTHROPIC_BASE_URL is not valid"),
        ("TOKENTRIAGE_MAX_BODY_MB", "lots", "TOKENTRIAGE_MAX_BODY_MB is not valid"),
        ("TOKENTRIAGE_DATABASE_URL", "postgresql://127.0.0.1:{closed}/db", "Check TOKENTRIAGE_DATABASE_URL"),
        ("TOKENTRIAGE_REDIS_URL", "redis://127.0.0.1:{closed}", "Check TOKENTRIAGE_REDIS_URL"),
        ("TOKENTRIAGE_DATA_DIR", os.devnull, "Set TOKENTRIAGE_DATA_DIR"),
    ],
)
def test_a_bad_setting_stops_the_start_and_says_what_to_do(own_product, name, value, message):
    own_product.environment[name] = value.format(port=own_product.port, closed=free_port())
    assert message in refusal(own_product)


def test_a_failed_download_says_what_to_do(own_product, tmp_path):
    nowhere = f"http://127.0.0.1:{free_port()}"
    own_product.environment |= {"TOKENTRIAGE_CACHE_DIR": str(tmp_path / "cache"), "NO_PROXY": "", "no_proxy": ""}
    own_product.environment |= {"HTTPS_PROXY": nowhere, "https_proxy": nowhere}
    assert "Check the connection to conda-forge" in refusal(own_product)


def test_a_user_id_with_no_account_is_told_what_postgres_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", Mock(side_effect=KeyError))
    with (
        pytest.raises(SetUpError, match="Give it an account"),
        embedded.servers(DataFolder(Environment(data_dir=tmp_path))),
    ):
        pass


def test_a_missing_provider_key_is_named_at_the_start_and_to_the_caller(own_product, provider):
    del own_product.environment["OPENAI_API_KEY"]
    response = own_product.start("--no-celery").tenant().send()
    assert "Set OPENAI_API_KEY" in own_product.log
    assert "Set OPENAI_API_KEY" in response.json()["error"]["message"]
    assert (response.status_code, response.headers["x-should-retry"], provider.calls) == (503, "false", [])


def test_debug_is_off_and_an_unknown_host_is_refused(product):
    assert "DEBUG" not in product.http.get("/tt/no-such-page").text
    assert httpx.get(f"{product.url}/tt/login", headers={"host": "rebound.example"}, trust_env=False).status_code == 400
