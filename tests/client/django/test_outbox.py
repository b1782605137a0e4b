"""Starts whose process dies after their commit, or whose store is away then, on a real Postgres and a real Redis."""

import re
import signal
import sqlite3
import textwrap
from contextlib import closing

import pytest

import headrace as hr
from headrace_core import names
from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer, watched_group
from tests.support.waiting import eventually

PRELUDE = """
import os, pathlib, signal, time
import headrace as hr
from django.db import transaction
from headrace.django import app
from headrace.django.models import Unsent
from headrace.django.outbox import lease, outbox, table
from headrace.store import connection
from shop.tasks import basket, count, echo, latest

schedules = app.client.schedules

def committed(call, *arguments, **options):
    with transaction.atomic():
        return call(*arguments, **options)

def error_of(call, *arguments):
    try:
        call(*arguments)
    except hr.HeadraceError as error:
        return error

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

def step(name):
    "Tell the test, and wait for its answer."
    print("at", name, flush=True)
    while not pathlib.Path(name).exists():
        time.sleep(0.01)
"""


class Shop:
    def __init__(self, site, server, postgres, folder):
        self.site, self.server, self._postgres, self._folder = site, server, postgres, folder

    def run(self, script):
        """In a process that exits at once afterwards. Gives the words that it printed."""
        ran = self.site.python(*self._words(script))
        assert ran.returncode == 0, ran.stderr
        return ran.stdout.split()

    def run_until_killed(self, script):
        """Gives the words that it printed. Its leases are then made to run out."""
        ran = self.site.python("-u", *self._words(script))
        assert ran.returncode == -signal.SIGKILL, ran.stderr
        self.sql("UPDATE headrace_unsent SET leased = leased - interval '1 minute'")
        return ran.stdout.split()

    def begin(self, script):
        self.process = self.site.serve("shell", *self._words(script)[2:], program=self.site.manage_py)

    def at(self, step, act=lambda: None):
        eventually(lambda: f"at {step}" in self.process.log or "Traceback" in self.process.log, 90)
        assert "Traceback" not in self.process.log, self.process.log
        act()
        (self._folder / step).touch()

    def _words(self, script):
        return self.site.folder / "manage.py", "shell", "-v", 0, "-c", PRELUDE + textwrap.dedent(script)

    def sql(self, query):
        with self._postgres.connect(self.site.database["NAME"]) as connection:
            cursor = connection.execute(query)
            return cursor.description and cursor.fetchall()

    def rows(self):
        return self.sql("SELECT count(*) FROM headrace_unsent")[0][0]

    def worker(self):
        return self.site.serve("worker", "--processes", 1, "--threads", 2)

    def client(self):
        return hr.connect(self.site.headrace["URL"], app=self.site.headrace["NAME"])


@pytest.fixture
def shop(site, postgres_server, migrated_database, tmp_path):
    site.database["NAME"] = postgres_server.new_database(migrated_database)
    with RedisServer(tmp_path / "redis") as server:
        site.headrace["URL"] = server.url
        yield Shop(site, server, postgres_server, tmp_path)


def test_a_process_that_is_killed_before_its_hook_loses_nothing(shop):
    *ids, sent = shop.run_until_killed("""
        from blog.jobs import add
        with transaction.atomic():
            transaction.on_commit(die)
            print(echo.start("a").id, echo.start("b" * 2_500_000).id)
            with transaction.atomic():
                echo.start("rolled back")
                transaction.set_rollback(True)
            schedules.set("nightly", echo, every=3600, kwargs={"text": "c"})
            schedules.set("nightly", echo, overlap="allow")
            print(add.enqueue(1).id)
            print([app.client.send("ada", basket, "item", item) for item in "xyz"][-1].id)
    """)
    shop.site.serve("scheduler")
    eventually(lambda: shop.rows() == 0, 60)
    shop.worker()
    with shop.client() as client:
        assert client.results([*map(client.get, [*ids[:2], sent])], 60) == ["a", "b" * 2_500_000, ["x", "y", "z"]]
        client.get(ids[2]).result(60)
        assert len(client.runs("shop.tasks.echo")) == 2
        assert eventually(client.schedules.list)[0].overlap == "allow"


def test_a_commit_costs_three_statements_and_is_never_broken_by_them(shop):
    shop.run("""
        from django.db import connection as database
        from django.test.utils import CaptureQueriesContext
        from shop.models import Customer
        with CaptureQueriesContext(database) as queries:
            committed(lambda: [echo.start("a"), count.start()])
        assert [each["sql"].split()[0] for each in queries] == ["BEGIN", "SAVEPOINT", "INSERT", "COMMIT", "DELETE"]
        assert not Unsent.objects.exists()

        from datetime import timedelta
        from django.db.models.functions import Now
        def finding():
            ((level, _, detail),) = app._findings()
            return f"{level}: {detail}"
        assert finding().startswith("ok: nothing waits")
        key = next(iter(table.Table(app.name, "default")._keys))
        Unsent.objects.create(app=app.name, count=3, size=0, key_id=key, committed=Now())
        assert finding().startswith("ok: 3 starts unsent")
        Unsent.objects.update(committed=Now() - timedelta(minutes=2))
        assert finding().startswith("problem") and "oldest for 2 min" in finding(), finding()
        Unsent.objects.update(key_id="other")
        assert "1 row can't be decrypted" in finding()

        execute = database.cursor().execute
        committed(lambda: [execute("SET TRANSACTION READ ONLY"), echo.start("read only")])
        execute("DROP TABLE headrace_unsent")
        committed(lambda: [Customer.objects.create(name="ada"), echo.start("no table")])
        assert (Customer.objects.count(), len(app.client.runs())) == (1, 4)

        import io
        from django.core.management import CommandError, call_command
        try:
            call_command("headrace", "doctor", "--json", stdout=(out := io.StringIO()))
        except CommandError:  # No services are up.
            pass
        assert "has no table headrace_unsent. Run `manage.py migrate`." in out.getvalue(), out.getvalue()
    """)


@pytest.mark.chaos
def test_a_process_that_is_killed_between_sending_and_deleting_repeats_nothing(shop):
    shop.site.headrace["RETENTION"] = 1
    shop.site.serve("scheduler")
    shop.worker()
    shop.run('echo.start("warm").result(60)')
    script = """
        table.Table.remove = die
        with transaction.atomic():
            print(echo.start("once").id, latest.start("debounced").id)
            print([app.client.send("ada", basket, "item", item) for item in "xyz"][-1].id)
    """
    ran = shop.site.python("-u", *shop._words(script))
    assert (ran.returncode, shop.rows()) == (-signal.SIGKILL, 1)
    with shop.client() as client:
        runs = [*map(client.get, ran.stdout.split())]
        assert client.results(runs, 60) == ["once", "debounced", ["x", "y", "z"]]
        eventually(lambda: None in client.connection.runs.origins([runs[0].id]), 60)
        assert shop.rows() == 0  # The row's lease is many times the retention, but the run has outlasted it.
        eventually(lambda: not client.runs(), 60)


@pytest.mark.chaos
def test_a_schedules_requests_take_effect_once_and_in_order_despite_kills(shop):
    shop.site.serve("scheduler")
    with shop.client() as client:
        eventually(client.connection.has_scheduler, 60)
        (id,) = shop.run_until_killed("""
            remove, calls = table.Table.remove, [die, None]
            table.Table.remove = lambda self, rows: ((self.is_home and calls.pop()) or remove)(self, rows)
            with transaction.atomic():
                schedules.set("nightly", count, every=3600)
                print(schedules.trigger("nightly").id)
                schedules.set("nightly", count, every=7200)
        """)
        shop.run("""
            committed(schedules.set, "nightly", count, every=9000)
            while Unsent.objects.exists():
                time.sleep(0.05)
        """)
        assert ([run.id for run in client.runs()], client.schedules.get("nightly").every) == ([id], 9000)


@pytest.mark.chaos
def test_a_sweep_leaves_a_live_hooks_rows_and_a_late_hook_leaves_the_sweeps(shop):
    shop.site.serve("scheduler")
    shop.run("""
        from unittest import mock
        from headrace.django.outbox.sweep import Sweep
        from headrace.starts.held import HeldStarts

        def sweep():
            Sweep(app.client.connection, print).run([table.Table(app.name, "default")])
            left.append(Unsent.objects.count())

        left = []
        for lease.LEASE_SECONDS, sends in [(3600, 1), (0, 0)]:
            with mock.patch.object(HeldStarts, "send", autospec=True, side_effect=HeldStarts.send) as send:
                run = committed(lambda: transaction.on_commit(sweep) or echo.start("a"))
            assert (send.call_count, run.arguments()) == (sends, {"text": "a"})
        assert (left, len(app.client.runs())) == ([1, 0], 2)
    """)


@pytest.mark.chaos
def test_each_database_keeps_its_own_commits_and_one_sweeper_sends_each_row(shop, tmp_path):
    shop.site.variables["SITE_OTHER_FILE"] = file = tmp_path / "other.db"
    assert shop.site.manage("migrate", "--run-syncdb", "--database", "other").returncode == 0
    ids = shop.run_until_killed("""
        with transaction.atomic("other"):
            transaction.on_commit(die, "other")
            with transaction.atomic():
                print(*(run.id for run in app.client.start_many(echo, [{"text": "a"}] * 5000)))
    """)
    with closing(sqlite3.connect(file)) as other, shop.client() as client:
        rows = lambda: other.execute("SELECT count(*) FROM headrace_unsent").fetchone()[0]  # noqa: E731
        assert (shop.rows(), rows()) == (0, 10)
        worker = shop.site.serve("worker", "--processes", 4)
        eventually(lambda: rows() == 0, 60)
        assert client.connection.store.count([names.runs_index("shop.tasks.echo", "queued")]) == [len(ids)]
    counts = lambda: map(int, re.findall(r"(\d+)\W+event\W+kept starts were sent", worker.log))  # noqa: E731
    eventually(lambda: sum(counts()) >= 5000)
    assert sum(counts()) == 5000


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
def test_a_failover_loses_no_commit(shop, tmp_path):
    with watched_group(tmp_path / "group", 1) as (sentinel, primary, _):
        shop.site.headrace["URL"] = sentinel.url
        shop.begin("""
            app.client.runs()
            step("down")
            runs = [committed(echo.start, str(n)) for n in range(200)]
            connection.PATIENCE_SECONDS = 60
            assert {run.status().state for run in runs} == {"queued"}
            step("end")
        """)
        shop.at("down", primary.kill)
        shop.at("end")


@pytest.mark.chaos
def test_a_shard_that_is_down_holds_up_only_its_own_starts(shop, tmp_path):
    with RedisCluster(tmp_path / "cluster", replicas=0) as cluster:
        shop.site.headrace["URL"], node = cluster.url, cluster.nodes[2]
        shop.begin("""
            app.client.runs()
            step("down")
            runs = [committed(app.client.ensure, n, echo, "a") for n in range(60)]
            assert 0 < Unsent.objects.count() < 60
            step("up")
            connection.PATIENCE_SECONDS = 60
            assert {run.status().state for run in runs} == {"queued"}
            step("end")
        """)
        shop.at("down", node.kill)
        shop.at("up", node.start)
        shop.at("end")


@pytest.mark.chaos
def test_a_message_does_not_overtake_one_whose_row_waits_for_a_shard(shop, tmp_path):
    with RedisCluster(tmp_path / "cluster", replicas=0) as cluster:
        shop.site.headrace["URL"], node = cluster.url, cluster.nodes[2]
        shop.begin("""
            from headrace.django.outbox.sweep import Sweep
            app.client.runs()
            step("down")
            outbox.DatabaseOutbox._start_thread = lambda self: None
            with transaction.atomic():
                app.client.start_many(echo, [{"text": "a"}] * 60)
                for key in range(20):
                    app.client.send(key, basket, "item", "x")
            for key in range(40):
                committed(app.client.send, key, basket, "item", "y")
            later = [*Unsent.objects.order_by("pk")][1:]
            Sweep(app.client.connection, print).run([table.Table(app.name, "default")])
            assert {*later[:20]} <= {*Unsent.objects.all()}
            assert not {*later[20:]} <= {*Unsent.objects.all()}
            step("end")
        """)
        shop.at("down", node.kill)
        shop.at("end")


@pytest.mark.chaos
def test_several_workers_share_100_000_starts(shop):
    shop.server.kill()
    shop.run('committed(app.client.start_many, echo, [{"text": str(n)} for n in range(100_000)])')
    shop.server.start()
    shop.site.serve("worker", "--processes", 3)
    eventually(lambda: shop.rows() == 0, 100)
    with shop.client() as client:
        assert client.connection.store.count([names.runs_index("shop.tasks.echo", "queued")]) == [100_000]
