"""Runs that have left the store, read and retried from the database."""

import pytest

import headrace as hr
from headrace_core import names
from tests.support.archived import in_store, left, make_app, sql
from tests.support.waiting import eventually


def ids(runs):
    return [run.id for run in runs]


def test_a_run_that_has_left_redis_reads_whole(app_name, redis_url, history_url, tmp_path):
    shop = make_app(app_name, history_url)
    with shop.app.serve(redis_url) as client:
        run = client.with_options(by="ada", tags="Night").start(shop.first)
        run.signal("word", word := "long " * 30_000)
        (folder := tmp_path / "in").mkdir()
        written = client.with_options(workspace=folder).start(shop.write)
        small = client.start(shop.echo, {"order": 10042, "odd": "nul\0 \ud800 100%"})
        left(client, run.id, written.id, small.id)
    with hr.connect(redis_url, app=app_name, history=history_url) as client:
        for (digest,) in sql(history_url, "SELECT digest FROM headrace_blobs"):
            client.connection.store.drop_blob(digest)  # as the sweep would, minutes later
        found = client.get(run.id)
        assert (found.result(5), found.status().state, found.status().round) == (word, "succeeded", 2)
        assert [node.kind for node in found.nodes(round=1)] == ["wait", "call"]
        assert found.why(found.nodes()[0].id)
        assert [(each.kind, each.by, each.value) for each in found.events()] == [
            ("start", "ada", None),
            ("signal", "ada", word),
        ]
        assert client.get(written.id).download(tmp_path / "out") == ["out.txt"]
        assert set(ids(client.runs())) == {run.id, written.id, small.id}
        assert ids(client.runs(text="1004", flow="echo")) == ids(client.runs(text="100%")) == [small.id]
        assert (ids(client.runs(tag="Night")), client.runs(tag="night"), client.runs(text="n_l")) == ([run.id], [], [])
        with pytest.raises(hr.HeadraceError, match="unknown_round"):
            found.nodes(round=3)
    (result,) = sql(history_url, "SELECT result ->> 'order' FROM headrace_runs WHERE flow = 'echo'")
    assert str(result[0]) == "10042"
    assert sql(history_url, "SELECT flow, rounds FROM headrace_runs WHERE started_by = 'ada'") == [("first", 2)]


def test_a_retry_goes_on_with_its_secrets_and_repeats_nothing(app_name, redis_url, history_url):
    shop = make_app(app_name, history_url)
    shop.broken.add("send")
    key = "long-k3y"  # A few letters would now and then turn up in the encrypted columns by chance.
    with shop.app.serve(redis_url) as client:
        direct, above = client.start(shop.order, 1, api_key=key * 3), client.start(shop.parent, 2)
        eventually(lambda: direct.done() and above.done())
        left(client, direct.id, above.id, above.nodes()[0].child)
        assert [each.kind for each in direct.failures()] == ["attempt", "attempt"]
        for error in (ConnectionError, "builtins.ConnectionError", OSError):
            assert len(client.runs(error=error)) == 3
        assert client.runs(error="OSErr") == []
        assert client.runs(error="vault") == client.runs(text=key) == []
        for table in ("runs", "events", "rounds", "blobs"):
            dump = repr(sql(history_url, f"SELECT * FROM headrace_{table}"))
            assert (key in dump, "the-vault" in dump) == (False, False)
        assert sql(history_url, "SELECT DISTINCT error_message FROM headrace_events") == [("refused ***",)]
        for (digest,) in sql(history_url, "SELECT digest FROM headrace_blobs"):
            client.connection.store.drop_blob(digest)
        shop.broken.clear()
        assert (direct.retry(), client.retry_all(shop.parent)) == ("accepted", {above.id: "accepted"})
        assert client.results([direct, above], 10) == ["100000 with 14"] * 2
        assert sorted(shop.paid) == [1, 2]
        with pytest.raises(hr.HeadraceError, match="not_retryable"):
            left(client, direct.id).retry()
        assert direct.cancel() == "closed"
        with pytest.raises(hr.HeadraceError, match="run_not_found"):
            client.get("never")


def test_a_stale_copy_is_never_retried(app_name, redis_url, sqlite_url):
    shop = make_app(app_name, sqlite_url)
    shop.broken.add("send")
    with shop.app.serve(redis_url) as client:
        run = left(client, client.start(shop.order, 1).id)
        sql(sqlite_url, "CREATE TABLE backup AS SELECT * FROM headrace_runs")
        shop.broken.clear()
        run.retry()
        run.result(10)
        left(client, run.id)
        sql(sqlite_url, "REPLACE INTO headrace_runs SELECT * FROM backup")
        with pytest.raises(hr.HeadraceError, match="history_stale"):
            run.retry()


def test_a_key_stays_protected_and_a_parent_gets_its_result(app_name, store_url, sqlite_url):
    shop = make_app(app_name, sqlite_url)
    with shop.app.serve(store_url) as client:
        run = left(client, client.start(shop.keyed, 7).id)
        created = run.status().created
        assert client.execute(shop.keyed, 7) == client.start(shop.joining, 7).result(10) == 7
        assert run.status().created == created
        left(client, run.id)
        store = client.connection.store
        assert store.count([names.TOMBSTONES], store.now() + 6.99 * 86400) == [1]


def test_runs_from_before_the_history_are_found_and_copied(app_name, redis_url, sqlite_url):
    before = make_app(app_name, None, retention=60)
    with before.app.serve(redis_url) as client:
        (run := client.start(before.echo, "early")).result(10)
    with make_app(app_name, sqlite_url, retention=60).app.serve(redis_url) as client:
        assert ids(client.runs(text="early")) == [run.id]
        assert in_store(client, run.id)
    with make_app(app_name, sqlite_url).app.serve(redis_url) as client:
        assert left(client, run.id).result(5) == "early"


def test_the_database_forgets_after_its_own_retention(app_name, redis_url, history_url):
    shop = make_app(app_name, history_url)
    counts = ", ".join(f"(SELECT count(*) FROM headrace_{name})" for name in ("runs", "events", "rounds", "blobs"))
    with shop.app.serve(redis_url) as client:
        client.start(shop.first).signal("word", "long " * 30_000)
        client.runs()
        eventually(lambda: all(sql(history_url, f"SELECT {counts}")[0]))
    with make_app(app_name, history_url, history_retention=1).app.serve(redis_url):
        eventually(lambda: not any(sql(history_url, f"SELECT {counts}")[0]))


def test_no_secret_that_a_failure_quotes_is_readable(app_name, redis_url, sqlite_url):
    app = hr.App(app_name, history=sqlite_url, retention=0.1)

    @app.action
    def sign_in(password):
        raise ValueError(f"refused {password} for Margaret")

    @app.action
    def connect(settings):
        raise ValueError(f"refused {settings.pop('password')} for Margaret")

    @app.action
    def knock(word):
        raise ValueError(f"refused {word} for Margaret")

    @app.flow
    def renaming(settings):
        return knock(settings["password"])

    large = {"padding": "x" * 300_000, "password": "open-sesame"}
    with app.serve(redis_url) as client:
        runs = [client.start(sign_in, password) for password in ("gar", "4821", 4821, "a!")]
        runs += [client.start(connect, large), client.start(renaming, large)]
        left(client, *ids(runs))
        assert client.get(runs[4].id).status().failure.message == "refused *** for Margaret"
    for table in ("runs", "events"):
        messages = sql(sqlite_url, f"SELECT DISTINCT error_message FROM headrace_{table}")
        assert messages == [("refused *** for Margaret",)]
