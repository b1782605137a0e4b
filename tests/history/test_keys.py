"""Headrace makes a key only where it can keep a copy on the machine that has the database."""

import json
import shutil
import stat
import subprocess
import sys

import pytest

import headrace as hr
from headrace.cli import main
from headrace.cli.findings import store as store_findings
from headrace_broker.batch import Batch
from headrace_broker.history import database
from headrace_core import names
from tests.support.archived import in_store, left, make_app, sql
from tests.support.fleet import own_app
from tests.support.waiting import eventually

KEY = "a-key-of-our-own-" * 2
ELSEWHERE = "SELECT '192.0.2.7', inet_client_port()"
THROUGH_A_TUNNEL = "SELECT host(inet_server_addr()), inet_client_port() + 1"
THROUGH_A_POOLER = "SELECT NULL, NULL"


def archive_and_lose_the_store(shop, redis_url):
    with shop.app.serve(redis_url) as client:
        id = left(client, client.start(shop.echo, "kept").id).id
    with shop.app.connect(redis_url) as client:
        client.connection.store.write(Batch(drops={names.HISTORY}))
    return id


def test_a_store_that_lost_its_key_gets_it_back(app_name, redis_url, history_url):
    shop = make_app(app_name, history_url)
    id = archive_and_lose_the_store(shop, redis_url)
    with shop.app.serve(redis_url) as client:
        eventually(lambda: client.connection.history.archive.keys._stored())
        assert client.get(id).result(5) == "kept"


@pytest.mark.parametrize("key", ["", KEY])
def test_a_sqlite_history_outlives_the_store_and_the_home_folder(app_name, redis_url, monkeypatch, tmp_path, key):
    monkeypatch.setenv("HEADRACE_HISTORY_KEY", key)
    (volume := tmp_path / "volume").mkdir()
    id = archive_and_lose_the_store(make_app(app_name, f"sqlite:///{volume}/past.db"), redis_url)
    copies = [*volume.glob("*.keys"), *volume.glob("*.keys/*")]
    assert [stat.S_IMODE(each.stat().st_mode) for each in copies] == ([] if key else [0o700, 0o600])
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "new"))
    restored = volume.rename(tmp_path / "restored")
    with make_app(app_name, f"sqlite:///{restored}/past.db").app.connect(redis_url) as client:
        assert client.get(id).result(5) == "kept"


def test_without_its_key_a_run_is_only_listed(app_name, redis_url, sqlite_url, tmp_path):
    shop = make_app(app_name, sqlite_url)
    id = archive_and_lose_the_store(shop, redis_url)
    shutil.rmtree(tmp_path / f"past.db-{app_name}.keys")
    with shop.app.serve(redis_url) as client:
        (run,) = client.runs(text="kept")
        assert (run.id, run.status().state) == (id, "succeeded")
        for attempt in (run.result, run.retry):
            with pytest.raises(hr.HeadraceError, match="history_key_missing"):
                attempt()


@pytest.mark.parametrize("report", [ELSEWHERE, THROUGH_A_TUNNEL, THROUGH_A_POOLER, None])
def test_runs_stay_in_the_store_while_no_key_would_be_safe(
    app_name, redis_url, postgres_url, monkeypatch, tmp_path, caplog, report
):
    if report:
        monkeypatch.setattr(database, "_ENDS", report)
    else:
        (tmp_path / "file").touch()
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    shop = make_app(app_name, postgres_url)
    with shop.app.serve(redis_url) as client:
        run = client.start(shop.echo, "kept")
        assert run.result(10) == "kept"
        eventually(lambda: "openssl rand -hex 32" in caplog.text)
        eventually(lambda: store_findings.history_lag(client.connection.store).seconds > 0.5)
        problems = [each.detail for each in store_findings.history(client.connection) if each.level == "problem"]
        assert ["openssl rand -hex 32" in each for each in problems] == [True] * bool(report)
        assert in_store(client, run.id)
        assert not client.connection.history.archive.keys._stored()
        assert sql(postgres_url, "SELECT run FROM headrace_runs") == []
    monkeypatch.setenv("HEADRACE_HISTORY_KEY", KEY)
    with shop.app.serve(redis_url) as client:
        assert left(client, run.id).result(5) == "kept"


@pytest.fixture
def remote_app(app_name, postgres_server, tmp_path):
    """An app's file and its database. The file makes the server report another address, in any process."""
    name = postgres_server.new_database()
    source = f"""
import headrace as hr
from headrace_broker.history import database

database._ENDS = {ELSEWHERE!r}
app = hr.App("shop", history={postgres_server.url(name)!r})


@app.flow
def one() -> int:
    return 1
"""
    return own_app(source, tmp_path, app_name), name


def test_check_asks_for_a_key(remote_app, redis_url, monkeypatch, capfd):
    monkeypatch.setattr(database, "_ENDS", ELSEWHERE)
    for key, code in (("", 1), (KEY, 0)):
        monkeypatch.setenv("HEADRACE_HISTORY_KEY", key)
        with pytest.raises(SystemExit) as ended:
            main(["check", "-A", str(remote_app[0]), "--url", redis_url, "--json"])
        said = json.loads(capfd.readouterr().out)["history"] or ""
        assert (ended.value.code, "openssl rand -hex 32" in said) == (code, not key)


@pytest.mark.parametrize("excuse", [None, "outage", "developing"])
def test_a_scheduler_refuses_to_start_without_a_key(remote_app, redis_url, postgres_server, tmp_path, excuse):
    file, name = remote_app
    if excuse == "outage":
        with postgres_server.connect() as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    command = [sys.executable, "-m", "headrace.cli", "scheduler", "-A", file, "--url", redis_url, "--allow-volatile"]
    command += ["--health-file", healthy := tmp_path / "healthy", *["--developing"] * (excuse == "developing")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as scheduler:
        try:
            eventually(lambda: healthy.exists() or scheduler.poll() is not None, 30)
        finally:
            scheduler.terminate()
        said = scheduler.communicate()[1]
    if excuse:
        assert scheduler.returncode == 0, said
    else:
        assert (scheduler.returncode, "history_key_needed" in said, "openssl rand -hex 32" in said) == (1, True, True)
