"""Starts whose store is away at their commit."""

import signal
import textwrap

import pytest

from headrace_core import names
from tests.support.waiting import eventually


@pytest.mark.chaos
def test_a_kept_trigger_that_is_refused_stays_unless_its_schedule_is_missing(shop, tmp_path):
    shop.site.variables["SITE_GATE"] = gate = tmp_path / "gate"
    shop.site.serve("scheduler")
    shop.begin("""
        step("down")
        typo, gated = committed(schedules.trigger, "typo"), committed(schedules.trigger, "gated")
        connection.PATIENCE_SECONDS = 60
        step("up")
        while (code := error_of(typo.status).code) == "start_kept":
            time.sleep(0.1)
        assert (code, error_of(gated.status).code) == ("schedule_not_found", "start_kept")
        live = committed(schedules.trigger, "gated too")
        assert error_of(live.status).code == "start_kept"
        step("fixed")
        while Unsent.objects.exists():
            time.sleep(0.1)
        assert gated.arguments() == live.arguments() == {"text": "open"}
        step("end")
    """)
    shop.at("down", shop.server.kill)
    shop.at("up", shop.server.start)
    shop.at("fixed", lambda: gate.write_text("open"))
    shop.at("end")


def test_the_process_sends_what_it_kept_once_the_store_is_back(shop):
    shop.site.serve("scheduler")
    shop.worker()
    shop.begin("""
        from blog.jobs import add
        committed(echo.start, "before").result(60)
        step("down")
        connection.PATIENCE_SECONDS = 3600  # No commit may wait that out.
        with transaction.atomic():
            small, large = echo.start("a"), echo.start("b" * 2_000_000)
            many = app.client.start_many(echo, [{"text": str(n)} for n in range(510)])
            task = add.enqueue(1)
            schedules.set("nightly", echo, every=3600, kwargs={"text": "c" * 100_000})
            triggered = schedules.trigger("nightly")
        keyed = [committed(app.client.ensure, "order-1", echo, "once") for _ in range(2)]
        sends = [committed(app.client.send, "ada", basket, "item", item) for item in "xyz"]
        with transaction.atomic():
            echo.start("rolled back")
            transaction.set_rollback(True)
        connection.PATIENCE_SECONDS = 0
        assert error_of(small.result).code == "start_kept"
        connection.PATIENCE_SECONDS = 60
        step("up")
        assert app.client.results([small, large, *keyed], 60) == ["a", "b" * 2_000_000, "once", "once"]
        assert app.client.results(many, 60) == [str(n) for n in range(510)]
        assert triggered.result(60) == "c" * 100_000
        assert sends[-1].result(60) == ["x", "y", "z"]
        app.client.get(task.id).result(60)
        assert len(app.client.runs(echo, limit=1000)) == 515
        assert committed(echo.start, "after").result(60) == "after"
        step("end")
    """)
    shop.at("down", shop.server.kill)
    shop.at("up", shop.server.start)
    shop.at("end")
    assert shop.rows() == 0
    assert shop.process.log.count("starts are kept in the database") == 1


@pytest.mark.chaos
def test_a_kept_start_whose_id_is_taken_does_not_give_the_other_runs_result(shop):
    shop.begin("""
        named = echo.with_options(run_id="order-1")
        committed(named.start, "first")
        step("down")
        same, other = committed(named.start, "first"), committed(named.start, "second")
        connection.PATIENCE_SECONDS = 60
        step("up")
        assert same.status().state == "queued"
        assert error_of(other.status).code == "run_id_conflict"
        step("end")
    """)
    shop.at("down", shop.server.kill)
    shop.at("up", shop.server.start)
    shop.at("end")


@pytest.mark.chaos
def test_a_committed_message_comes_before_what_is_sent_once_the_store_has_it(shop):
    shop.begin("""
        outbox.DatabaseOutbox._start_thread = lambda self: None
        first, second = (app.client.send(key, basket, "item", "x") for key in ("ada", "bob"))
        committed(app.client.send, "ada", basket, "item", "y")
        first.send("item", "z")
        step("down")
        committed(app.client.send, "bob", basket, "item", "y")
        step("up")
        app.client.connection.has_scheduler()
        app.client.connection.outbox._sweep(app.client.connection)
        assert not Unsent.objects.exists()
        second.send("item", "z")
        step("sent")
        assert app.client.results([first, second], 60) == [["x", "y", "z"]] * 2
        step("end")
    """)
    shop.at("down", shop.server.kill)
    shop.at("up", shop.server.start)
    shop.at("sent", lambda: shop.site.serve("scheduler"))
    shop.at("end")


@pytest.mark.chaos
def test_a_worker_sends_what_a_dead_process_kept_and_it_replaces_nothing_newer(shop):
    shop.server.kill()
    stale, delayed, secret = shop.run("""
        print(committed(latest.start, "stale").id, committed(echo.with_options(delay=0.5).start, "a").id)
        print(committed(echo.start, "hunter2-hunter2").id)
        committed(schedules.set, "nightly", count, every=3600)
    """)
    assert "hunter2" not in repr(shop.sql("SELECT * FROM headrace_unsent"))
    shop.sql("CREATE TABLE copy AS SELECT * FROM headrace_unsent WHERE flow <> ''")
    shop.server.start()
    newer, verdict = shop.run("""
        outbox.DatabaseOutbox._start_thread = lambda self: None
        print(latest.start("newer").id, schedules.set("nightly", count, every=7200))
    """)
    assert (verdict, shop.rows()) == ("queued", 5)
    shop.site.serve("scheduler")
    shop.worker()
    with shop.client() as client:
        eventually(lambda: shop.rows() == 0, 60)
        runs = [client.get(id) for id in (stale, newer, delayed, secret)]
        assert client.results(runs, 60) == ["newer", "newer", "a", "hunter2-hunter2"]
        assert eventually(lambda: client.schedules.list())[0].every == 7200

        shop.sql("INSERT INTO headrace_unsent SELECT * FROM copy")  # As if the sender had died before it deleted them.
        shop.worker()
        eventually(lambda: shop.rows() == 0, 60)
        assert [run.status().state for run in runs] == ["succeeded"] * 4
        assert len(client.runs()) == 3


def test_a_start_in_the_projects_own_commit_hook_is_kept_too(shop):
    shop.begin("""
        in_hook = lambda call: committed(transaction.on_commit, lambda: runs.append(call()))
        runs, taken = [], echo.with_options(run_id="taken")
        in_hook(lambda: taken.start("a").status())
        assert runs.pop().state == "queued"
        assert error_of(in_hook, lambda: taken.start("b")).code == "run_id_conflict"
        step("down")
        in_hook(lambda: echo.start("small")), in_hook(lambda: echo.start("a" * 100_000))
        assert Unsent.objects.count() == 2
        connection.PATIENCE_SECONDS = 0
        assert error_of(in_hook, lambda: app.client.execute(echo, "a")).code == "start_kept"
        assert error_of(echo.start, "outside").code == "store_unavailable"
        connection.PATIENCE_SECONDS = 60
        step("up")
        assert [len(run.arguments()["text"]) for run in runs] == [5, 100_000]
        step("end")
    """)
    shop.at("down", shop.server.kill)
    shop.at("up", shop.server.start)
    shop.at("end")


def test_only_the_first_commit_waits_for_a_store_that_hangs(shop):
    shop.site.headrace["URL"] += "?socket_timeout=0.3"
    shop.begin("""
        from unittest import mock
        from headrace.starts.held import HeldStarts
        committed(echo.start, "before")
        step("hung")
        with mock.patch.object(HeldStarts, "send", autospec=True, side_effect=HeldStarts.send) as send:
            runs = [committed(echo.start, str(n)) for n in range(20)]
        assert send.call_count == 1
        step("awake")
        connection.PATIENCE_SECONDS = 60
        assert {run.status().state for run in runs} == {"queued"}
        assert len(app.client.runs()) == 21
        step("end")
    """)
    shop.at("hung", lambda: shop.server.process.send_signal(signal.SIGSTOP))
    shop.at("awake", lambda: shop.server.process.send_signal(signal.SIGCONT))
    shop.at("end")


DROPPING = """
from contextlib import suppress
from unittest import mock
from django.db import OperationalError, connection as database, connections

def drop():
    "Have the server end this thread's connection, without Django's knowing."
    own = connections["default"]
    with own.Database.connect(**own.get_connection_params(), autocommit=True) as other:
        other.execute("SELECT pg_terminate_backend(%s, 10000)", [own.connection.info.backend_pid])

def dropped_before(owner, name):
    "Only before the first call."
    real, drops = getattr(owner, name), [drop]
    def call(*arguments):
        drops and drops.pop()()
        return real(*arguments)
    return mock.patch.object(owner, name, call)
"""


def test_a_commit_is_kept_once_wherever_its_database_connection_is_dropped(shop):
    shop.server.kill()
    script = """
        from headrace.starts.held import HeldStarts
        table._MEASURE_SECONDS = 0
        for place in [(HeldStarts, "send"), (table.Table, "check_room"), (lease.Lease, "release")]:
            with dropped_before(*place):
                print(committed(echo.start, "a").id)

        with dropped_before(table.Table, "insert"), suppress(OperationalError):
            print(committed(echo.start, "never committed").id)

        def start_with(commit):
            "A transaction that is read-only has its rows written afterwards."
            with transaction.atomic():
                database.cursor().execute("SET TRANSACTION READ ONLY")
                transaction.on_commit(lambda: setattr(database, "_commit", commit))
                print(echo.start("a").id)

        def never_made():
            del database._commit
            drop()
            database._commit()

        def answer_lost():
            del database._commit
            database._commit()
            drop()
            raise OperationalError("the connection is lost")

        start_with(never_made), start_with(answer_lost)
    """
    ids = shop.run(DROPPING + textwrap.dedent(script))
    assert shop.rows() == len(ids) == 5
    shop.server.start()
    shop.worker()
    eventually(lambda: shop.rows() == 0, 60)
    with shop.client() as client:
        assert {run.id for run in client.runs("shop.tasks.echo")} == set(ids)


@pytest.mark.chaos
def test_a_dropped_database_connection_neither_hides_kept_requests_nor_stops_their_sending(shop):
    shop.server.kill()
    shop.run('committed(schedules.set, "nightly", count, every=3600)')
    shop.server.start()
    script = """
        kept = app.client.connection.outbox
        database.ensure_connection(), drop()
        assert kept.has_requests("nightly")
        with dropped_before(table.Table, "remove"):
            kept._sweep(app.client.connection)
        assert (Unsent.objects.count(), kept._complaints) == (0, set())
    """
    shop.run(DROPPING + textwrap.dedent(script))


@pytest.mark.chaos
def test_a_row_that_cannot_be_read_stays_and_holds_up_no_other(shop):
    shop.server.kill()
    shop.site.variables["SITE_KEYS"] = "lost"
    shop.run('committed(echo.start, "foreign")')
    shop.site.variables["SITE_KEYS"] = "old"
    _, sound = shop.run('print(committed(echo.start, "damaged").id, committed(echo.start, "sound").id)')
    shop.sql("UPDATE headrace_unsent SET sealed = 'damaged' WHERE id = 2")
    shop.server.start()
    shop.site.variables["SITE_KEYS"] = "new,old"
    worker = shop.worker()
    eventually(lambda: shop.rows() == 2, 60)
    with shop.client() as client:
        assert [run.id for run in client.runs("shop.tasks.echo")] == [sound]
    assert "SECRET_KEY_FALLBACKS" in worker.log
    assert "Row 2 of headrace_unsent is damaged" in worker.log


@pytest.mark.chaos
def test_a_set_that_leaves_things_out_is_kept_and_checked_later(shop):
    shop.server.kill()
    shop.run("""
        connection.PATIENCE_SECONDS = 3600  # No call may wait that out.
        committed(schedules.set, "nightly", echo, every=60, kwargs={"text": "a"})
        committed(schedules.set, "nightly", echo, every=3600)
        committed(schedules.set, "nightly", echo, overlap="allow")
        committed(schedules.set, "no timing", echo, kwargs={"text": "a"})
        committed(schedules.set, "no arguments", echo, every=60)
    """)
    shop.server.start()
    scheduler = shop.site.serve("scheduler")
    eventually(lambda: "pass `cron` or `every`" in scheduler.log and "as `kwargs`" in scheduler.log, 60)
    with shop.client() as client:
        (only,) = eventually(client.schedules.list)
        assert (only.name, only.every, only.overlap) == ("nightly", 3600, "allow")
        assert client.schedules.trigger("nightly").arguments() == {"text": "a"}


def test_a_full_table_keeps_none_of_a_commit_and_says_so(shop):
    shop.server.kill()
    shop.run("""
        table.MOST_ROWS = 2
        committed(echo.start, "kept")
        error = error_of(committed, lambda: [echo.start("a"), schedules.pause("b")])
        assert (error.code, error.data["unsent_count"]) == ("unsent_after_commit", 2)
        assert "holds at most 2 rows" in error.message
    """)
    assert shop.rows() == 1


def test_a_full_store_gets_its_starts_once_it_has_room(shop):
    with shop.server.client() as redis:
        shop.begin("""
            app.client.runs()
            step("full")
            run = committed(echo.start, "a")
            assert Unsent.objects.count() == 1
            step("roomy")
            connection.PATIENCE_SECONDS = 60
            assert run.status().state == "queued"
            step("end")
        """)
        shop.at("full", lambda: redis.config_set("maxmemory", 1))
        shop.at("roomy", lambda: redis.config_set("maxmemory", 0))
        shop.at("end")


@pytest.mark.chaos
def test_a_router_chooses_the_database_for_a_commit_that_has_no_table(shop, tmp_path):
    shop.site.variables["SITE_OUTBOX_FILE"] = tmp_path / "other.db"
    shop.server.kill()
    shop.run('assert "migrate --database other" in error_of(committed, echo.start, "a").message')
    assert shop.site.manage("migrate", "--run-syncdb", "--database", "other").returncode == 0
    (id,) = shop.run('print(committed(echo.start, "a").id)')
    assert shop.rows() == 0
    shop.server.start()
    shop.worker()
    with shop.client() as client:
        assert [run.id for run in eventually(lambda: client.runs("shop.tasks.echo"), 60)] == [id]


@pytest.mark.chaos
def test_a_trigger_that_commits_while_no_scheduler_is_up_waits_for_one(shop):
    (id,) = shop.run("""
        committed(schedules.set, "nightly", count, every=3600)
        print(committed(schedules.trigger, "nightly").id)
    """)
    shop.site.serve("scheduler")
    with shop.client() as client:
        assert [run.id for run in eventually(client.runs, 60)] == [id]


def test_a_schedules_requests_are_found_without_reading_the_kept_starts(shop):
    shop.sql(
        "INSERT INTO headrace_unsent (app, flow, schedule, count, committed, size, key_id, sealed, "
        "writer, sweeper, parts) "
        "SELECT 'other', 'echo', '', 1, now(), 0, '', '', '', '', '' FROM generate_series(1, 5000)"
    )
    shop.sql("ANALYZE headrace_unsent")
    plan = shop.sql("EXPLAIN SELECT 1 FROM headrace_unsent WHERE app = 'other' AND schedule = 'nightly' LIMIT 1")
    assert "headrace_unsent_schedule" in str(plan)


def test_the_migration_matches_the_model(site):
    ran = site.manage("makemigrations", "headrace", "--check", "--dry-run")
    assert ran.returncode == 0, ran.stdout


@pytest.mark.chaos
def test_several_workers_share_100_000_starts(shop):
    shop.server.kill()
    shop.run('committed(app.client.start_many, echo, [{"text": str(n)} for n in range(100_000)])')
    shop.server.start()
    shop.site.serve("worker", "--processes", 3)
    eventually(lambda: shop.rows() == 0, 100)
    with shop.client() as client:
        assert client.connection.store.count([names.runs_index("shop.tasks.echo", "queued")]) == [100_000]
