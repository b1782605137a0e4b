from contextlib import suppress
from functools import partial
from unittest import mock

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import transaction
from django.utils.timezone import now
from shop.models import Customer
from shop.tasks import acount, count, count_in_threads, echo, start_despite_a_rollback

import headrace as hr
from headrace import schedule_status
from headrace.django import app
from headrace_core import names


@pytest.fixture(
    autouse=True,
    params=[
        pytest.param(name, marks=pytest.mark.django_db(transaction=name == "real commits", databases="__all__"))
        for name in ("inside the test's transaction", "real commits")
    ],
)
def engine(request, headrace_engine):
    return headrace_engine


def code_of(call):
    with pytest.raises(hr.HeadraceError) as caught:
        call()
    return caught.value.code


@pytest.mark.parametrize("action", [count, acount, count_in_threads])
def test_a_start_is_sent_on_commit_and_sees_the_rows(engine, action):
    with transaction.atomic():
        run = action.start()
        with transaction.atomic():
            Customer.objects.create(name="ada")
        assert engine.runs() == []
    assert run.result() == 1
    assert [each.id for each in engine.runs()] == [run.id]


def test_a_handle_raises_before_the_commit(engine):
    with transaction.atomic():
        run = echo.start("a")
        for use in (run.result, run.done, run.status, run.cancel, lambda: app.client.results([run])):
            assert code_of(use) == "start_not_committed"
        assert code_of(lambda: app.client.execute(echo, "b")) == "start_not_committed"
    assert engine.calls(echo) == [{"text": "a"}]


def test_a_rollback_drops_only_its_own_starts(engine):
    with transaction.atomic():
        kept = echo.start("kept")
        with suppress(KeyError), transaction.atomic():
            dropped = echo.start("dropped")
            raise KeyError
    with suppress(KeyError), transaction.atomic():
        with transaction.atomic():
            (outer,) = app.client.start_many(echo, [{"text": "outer"}])
        raise KeyError
    assert kept.result() == "kept"
    assert code_of(dropped.result) == code_of(outer.result) == "start_rolled_back"
    assert engine.calls(echo) == 1


def test_arguments_are_checked_and_encoded_at_the_call():
    from shop.tasks import keep

    with transaction.atomic():
        assert code_of(lambda: echo.start(1)) == "invalid_payload"
        run = keep.start(items := [1])
        items.append(2)
    assert run.result() == [1]


def test_a_refused_start_does_not_keep_the_others_back():
    echo.with_options(run_id="taken").start("first")
    with transaction.atomic():
        refused, other = echo.with_options(run_id="taken").start("second"), echo.start("other")
    assert code_of(refused.result) == "run_id_conflict"
    assert other.result() == "other"


def test_it_waits_for_every_database(engine):
    with transaction.atomic("other"):
        with transaction.atomic():
            run = echo.start("both")
        assert engine.runs() == []
    assert run.result() == "both"


def test_a_coroutine_inside_a_transaction_is_held_too(engine):
    async def start():
        return await count.astart()

    with transaction.atomic():
        run = async_to_sync(start)()
        Customer.objects.create(name="ada")
        assert engine.runs() == []
    assert async_to_sync(run.result)() == 1


def test_a_retried_action_starts_once_whatever_it_rolled_back(engine):
    start_despite_a_rollback.start().result()
    assert engine.calls(echo) == 1


def test_another_commit_hook_that_raises_loses_no_start(engine):
    with suppress(ZeroDivisionError), transaction.atomic():
        before = echo.start("before")
        transaction.on_commit(lambda: 1 / 0)
        with suppress(KeyError), transaction.atomic():
            echo.start("dropped")
            raise KeyError
        after = echo.start("after")
    assert engine.calls(echo) == [{"text": "before"}, {"text": "after"}]
    assert (before.done(), after.done()) == (True, True)


def test_djangos_own_capture_of_commit_hooks_sends_nothing_twice(engine, django_capture_on_commit_callbacks):
    with django_capture_on_commit_callbacks(execute=True), transaction.atomic():
        echo.start("a")
    assert engine.calls(echo) == 1


def test_what_is_asked_of_a_schedule_waits_for_the_commit(engine):
    schedules = app.client.schedules
    with transaction.atomic():
        assert schedules.set("nightly", echo, every=3600, kwargs={"text": "a"}) == "queued"
        run = schedules.trigger("nightly")
        assert (engine.connection.store.count([names.SCHEDULE_NAMES]), engine.runs()) == ([0], [])
        assert code_of(lambda: schedules.backfill("nightly", now(), now())) == "start_not_committed"
        with pytest.raises(hr.HeadraceError, match="non_atomic_requests"):
            schedules.backfill("nightly", now(), now())
    run.result()
    with suppress(OSError), transaction.atomic():
        dropped = schedules.trigger("nightly")
        schedules.pause("nightly"), schedules.delete("nightly")
        raise OSError
    assert code_of(dropped.result) == "start_rolled_back"
    assert (engine.calls(echo), schedules.get("nightly").paused) == ([{"text": "a"}], False)


def test_a_transaction_sees_its_own_changes_to_schedules():
    schedules = app.client.schedules
    for name in ("changed", "deleted", "untouched"):
        schedules.set(name, echo, cron="0 8 * * *", timezone="Europe/Paris", kwargs={"text": name})
    with transaction.atomic():
        schedules.set("changed", echo, cron="0 9 * * *")
        schedules.delete("deleted")
        schedules.set("new", echo, every=60, kwargs={"text": "a" * 100_000})
        schedules.set("new", echo, overlap="allow")
        schedules.pause("new")
        with suppress(KeyError), transaction.atomic("other"):
            schedules.resume("new"), schedules.set("dropped", count, every=60)
            raise KeyError
        seen = schedules.list()
        assert (schedules.count(), schedules.list(1, 1)) == (3, [schedules.get("new")])
        assert code_of(lambda: schedules.get("deleted")) == "schedule_not_found"
    assert seen == schedules.list()
    assert [(each.name, each.cron, each.paused, each.overlap) for each in seen] == [
        ("changed", "0 9 * * *", False, "skip"),
        ("new", None, True, "allow"),
        ("untouched", "0 8 * * *", False, "skip"),
    ]


def test_a_refusal_by_a_schedule_is_raised_inside_the_transaction(engine, monkeypatch):
    monkeypatch.setattr(app, "schedules", {})
    app.schedule("declared", count, every=60)
    engine.restart()
    schedules = app.client.schedules
    with transaction.atomic():
        for call in (schedules.pause, schedules.resume, schedules.delete, schedules.trigger):
            assert code_of(partial(call, "typo")) == "schedule_not_found"
        assert code_of(lambda: schedules.delete("declared")) == "schedule_in_code"
        assert code_of(lambda: schedules.set("declared", count, every=5)) == "schedule_in_code"
        schedules.pause("declared")
    assert schedules.get("declared").paused


def test_a_change_reads_its_schedule_once():
    app.client.schedules.set("nightly", echo, every=60, kwargs={"text": "a"})
    with mock.patch.object(schedule_status, "records_of", wraps=schedule_status.records_of) as read:
        app.client.schedules.set("nightly", echo, overlap="allow")
        assert read.call_count == 1
        with transaction.atomic():
            app.client.schedules.set("nightly", echo, overlap="skip")
        assert read.call_count == 2


def test_a_rollback_to_a_savepoint_drops_the_starts_since_then(engine):
    with transaction.atomic():
        oldest = transaction.savepoint()
        first = echo.start("before any hook was known")
        transaction.savepoint_rollback(oldest)
        echo.start("kept")
        for _ in range(2):
            outer = transaction.savepoint()
            second, inner = echo.start("dropped"), transaction.savepoint()
            with transaction.atomic():
                echo.start("released, and then dropped")
            transaction.savepoint_commit(inner)
            transaction.savepoint_rollback(outer)
        last = transaction.savepoint()
        echo.start("released")
        transaction.savepoint_commit(last)
    assert engine.calls(echo) == [{"text": "kept"}, {"text": "released"}]
    assert code_of(first.result) == code_of(second.result) == "start_rolled_back"


def test_large_arguments_wait_for_the_commit_too():
    texts = ["a" * 100_000, "b" * 100_000, "c" * 2_000_000]
    with transaction.atomic():
        runs = app.client.start_many(echo, [{"text": text} for text in texts])
        app.client.schedules.set("large", echo, every=3600, kwargs={"text": "d" * 100_000})
    assert app.client.results(runs) == texts
    assert app.client.schedules.trigger("large").result() == "d" * 100_000


@pytest.mark.parametrize("is_async", [False, True])
def test_an_actions_commit_hooks_run_as_on_a_worker(engine, django_capture_on_commit_callbacks, is_async):
    seen = []

    def act():
        transaction.on_commit(lambda: seen.append("at once"))
        with transaction.atomic():
            transaction.on_commit(lambda: 1 / 0, robust=True)
            with transaction.atomic():
                transaction.on_commit(lambda: transaction.on_commit(lambda: seen.append("committed")))
            with suppress(KeyError), transaction.atomic():
                transaction.on_commit(lambda: seen.append("rolled back"))
                raise KeyError
            seen.append("in the block")
        seen.append("after the block")
        return 0

    async def act_async():
        return await sync_to_async(act)()

    with engine.override(count, act_async if is_async else act), django_capture_on_commit_callbacks(execute=True):
        count.start().result()
        assert seen == ["at once", "in the block", "committed", "after the block"]
    assert len(seen) == 4


def test_an_actions_commit_hook_that_raises_fails_the_attempt_and_starts_once(engine):
    def act():
        with transaction.atomic():
            transaction.on_commit(lambda: echo.start("from a hook"))
            if hr.context().attempt == 1:
                transaction.on_commit(lambda: 1 / 0)
                transaction.on_commit(lambda: echo.start("dropped"))

    with engine.override(start_despite_a_rollback, act):
        start_despite_a_rollback.start().result()
    assert (engine.calls(start_despite_a_rollback), engine.calls(echo)) == (2, [{"text": "from a hook"}])


def test_an_attempt_leaves_the_tests_own_commit_hooks_alone(engine):
    seen = []
    transaction.on_commit(lambda: seen.append("test"))
    before = list(seen)
    start_despite_a_rollback.start().result()
    assert seen == before


@pytest.mark.filterwarnings("error:async_to_sync")
def test_async_to_sync_takes_astart_without_a_warning():
    assert async_to_sync(async_to_sync(echo.astart)("a").result)() == "a"
