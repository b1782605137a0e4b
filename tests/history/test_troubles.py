"""Outages of the database, lost keys and bad settings."""

import asyncio

import pytest

import headrace as hr
from headrace.cli.commands import status
from headrace.cli.findings import runs as run_findings
from headrace.cli.findings import store as store_findings
from headrace_broker.history import rows
from headrace_core import names
from headrace_core.records.journal import KEPT
from headrace_scheduler.metrics import Metrics
from tests.support.archived import in_store, left, make_app, sql
from tests.support.dashboard import dashboard
from tests.support.waiting import eventually


def test_an_outage_loses_nothing_and_stops_no_run(app_name, redis_url, postgres_server, monkeypatch):
    database = postgres_server.new_database()
    shop = make_app(app_name, postgres_server.url(database))
    with shop.app.serve(redis_url) as client, postgres_server.connect() as admin:
        old = left(client, client.start(shop.keyed, 1).id)
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        postgres_server.terminate_backends(database)
        new = client.start(shop.echo, "meanwhile")
        assert (new.result(10), client.start(shop.keyed, 1).id) == ("meanwhile", old.id)
        sample = Metrics(client.connection.store).registry.get_sample_value
        eventually(lambda: sample("headrace_history_lag_seconds") > 0.5)
        assert in_store(client, new.id)
        monkeypatch.setattr(store_findings, "_HISTORY_LAG_SECONDS", 0.5)
        assert [each.level for each in store_findings.history(client.connection)] == ["problem", "problem"]
        with pytest.warns(RuntimeWarning, match="left the store"):
            assert [run.id for run in client.runs(text="meanwhile")] == [new.id]
        with shop.app.connect(redis_url) as other, pytest.raises(hr.HeadraceError, match="history_unavailable"):
            other.execute(shop.keyed, 1)
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
        assert left(client, new.id).status().state == "succeeded"
        assert sample("headrace_history_backlog") == 0


def test_doctor_counts_unknown_outcomes_that_have_left_and_bears_an_outage(app_name, redis_url, postgres_server):
    async def hang() -> None:
        await asyncio.sleep(60)

    def found():
        return [(each.level, each.detail.partition(" stopped")[0]) for each in run_findings.outcomes(client.connection)]

    database = postgres_server.new_database()
    app = hr.App(app_name, history=postgres_server.url(database), retention=0.2)
    charge = app.action(hang, name="charge", tier="irreversible", timeout=0.05)
    with app.serve(redis_url) as client, postgres_server.connect() as admin:
        left(client, client.start(charge).id, client.start(charge).id)
        assert found() == [("warning", "2 runs")]
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        postgres_server.terminate_backends(database)
        assert found() == []
        eventually(client.start(charge).done)
        assert found() == [("warning", "At least 1 run")]
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")


def test_the_database_has_the_events_that_the_store_has_no_room_for(app_name, redis_url, sqlite_url):
    shop = make_app(app_name, sqlite_url)
    with shop.app.serve(redis_url) as client:
        run = client.start(shop.first)
        for _ in range(KEPT + 100):
            run.pause()
        eventually(lambda: len(client.connection.store.load([names.journal_record(run.id)])[0]) == KEPT)
        assert len(run.events()) == 1 + KEPT + 100


def test_a_client_without_the_database_is_told_of_it_until_the_app_drops_it(app_name, redis_url, sqlite_url, capsys):
    shop = make_app(app_name, sqlite_url)
    with shop.app.serve(redis_url) as client:
        id = left(client, client.start(shop.keyed, 1).id).id
    with hr.connect(redis_url, app=app_name) as client:
        with pytest.warns(RuntimeWarning, match="HEADRACE_HISTORY"):
            assert client.runs(text=id) == []
        with pytest.raises(hr.HeadraceError, match="HEADRACE_HISTORY"):
            client.get(id).result(5)
        assert status.inspected(client, id) == id
        assert "HEADRACE_HISTORY" in capsys.readouterr().err
        with dashboard(client) as http:
            assert "HEADRACE_HISTORY" in http.get("/").text
        with hr.App(app_name).serve(redis_url):
            eventually(lambda: not client.connection.runs.unread_history())


def test_newer_tables_are_refused(app_name, redis_url, sqlite_url):
    with hr.connect(redis_url, app=app_name, history=sqlite_url) as client:
        assert client.runs() == []
    sql(sqlite_url, "UPDATE headrace_schema SET version = 99")
    with (
        hr.connect(redis_url, app=app_name, history=sqlite_url) as client,
        pytest.raises(hr.HeadraceError, match="history_too_new"),
    ):
        client.runs()


@pytest.mark.parametrize("url", ["mysql://me:hunter2@127.0.0.1/past", "sqlite:///:memory:", "past.db", 5])
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(hr.HeadraceError, match="invalid_history") as caught:
        hr.App("past", history=url)
    assert "hunter2" not in str(caught.value)


def test_a_short_key_is_refused(app_name, redis_url, sqlite_url, monkeypatch):
    monkeypatch.setenv("HEADRACE_HISTORY_KEY", "short")
    with pytest.raises(hr.HeadraceError, match="invalid_history"):
        make_app(app_name, sqlite_url).app.serve(redis_url)


def test_a_run_that_cant_be_described_holds_up_no_other(app_name, redis_url, sqlite_url, monkeypatch):
    def plain(value, masker):
        if value == "odd":
            raise RecursionError
        return value

    monkeypatch.setattr(rows, "plain", plain)
    shop = make_app(app_name, sqlite_url)
    with shop.app.serve(redis_url) as client:
        ids = [client.start(shop.echo, word).id for word in ("odd", "even")]
        left(client, *ids)
    with shop.app.connect(redis_url) as client:
        assert [client.get(id).result(5) for id in ids] == ["odd", "even"]
