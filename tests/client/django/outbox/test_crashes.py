"""Starts whose process dies after their commit."""

import re
import signal
import sqlite3
from contextlib import closing

import pytest

from headrace_core import names
from tests.support.waiting import eventually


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
