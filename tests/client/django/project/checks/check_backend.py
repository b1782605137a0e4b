import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from blog import jobs
from django.db import transaction
from django.utils import timezone
from shop.models import Customer
from shop.tasks import echo, enqueue_and_fail_once

from headrace import HeadraceError
from headrace.django import Backend, app
from headrace.django.project import CALL_TASK
from headrace.django.task_runs import TaskNotOnWorker
from headrace.django.tasks_library import InvalidTask, base, exceptions
from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_core.failures import failure_of
from headrace_core.messages import Failed
from headrace_worker.attempts.other_code import OtherCode

pytestmark = pytest.mark.usefixtures("headrace_engine")


@pytest.fixture
def heard():
    signals, events = import_module(f"{jobs.library.__name__}.signals"), []

    def receive(sender, task_result, **_):
        events.append((sender, task_result.status))

    for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
        signal.connect(receive)
    yield events  # noqa: PT022  (signals refer to `receive` weakly, so this frame must stay alive)


def finished(result):
    result.refresh()
    return result


def test_a_result_has_what_django_promises(heard):
    result = jobs.add.enqueue(1, b=2)
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    again = jobs.add.get_result(result.id)
    assert (again.status, again.return_value, again.attempts) == ("SUCCESSFUL", [3, "sum"], 1)
    assert (again.task, again.args, again.kwargs, again.backend) == (jobs.add, [1], {"b": 2}, "default")
    assert again.enqueued_at == result.enqueued_at
    assert again.started_at <= again.last_attempted_at <= again.finished_at
    assert heard == [(Backend, "READY"), (Backend, "RUNNING"), (Backend, "SUCCESSFUL")]


def test_an_async_task(heard):
    Customer.objects.create(name="ada")
    result = async_to_sync(jobs.customers.aenqueue)()
    async_to_sync(result.arefresh)()
    assert result.return_value == 1
    assert [status for _, status in heard] == ["READY", "RUNNING", "SUCCESSFUL"]


@pytest.mark.parametrize(("task", "error"), [(jobs.fail, KeyError), (jobs.unfit, TypeError)])
def test_a_failure(heard, caplog, task, error):
    result = finished(task.enqueue())
    assert (result.status, result.attempts) == ("FAILED", 1)
    assert [each.exception_class for each in result.errors] == [error]
    assert "Traceback" in result.errors[0].traceback
    assert heard[-1] == (Backend, "FAILED")
    assert error in [record.exc_info[0] for record in caplog.records if record.exc_info]


def enqueue_for_later(engine, task):
    return task.using(run_after=engine.now + timedelta(seconds=1)).enqueue()


@pytest.mark.parametrize("name", ["introspect", "customers"])
@pytest.mark.parametrize("lacks", ["task", "module"])
def test_a_task_outlasts_an_old_worker(headrace_engine, monkeypatch, heard, name, lacks):
    result = enqueue_for_later(headrace_engine, getattr(jobs, name))
    with monkeypatch.context() as old_code:
        if lacks == "task":
            old_code.delattr(jobs, name)
        else:
            old_code.setitem(sys.modules, jobs.__name__, None)
        headrace_engine.advance(590)
    assert (finished(result).status, result.errors) == ("READY", [])
    headrace_engine.advance(30)
    assert (finished(result).status, result.attempts) == ("SUCCESSFUL", 1)
    assert [status for _, status in heard] == ["READY", "RUNNING", "SUCCESSFUL"]


def test_a_new_parameter_outlasts_an_old_worker_and_a_misspelt_one_fails_at_once(headrace_engine, monkeypatch):
    def declare(function):
        function.__module__, function.__qualname__ = jobs.__name__, "styled"
        monkeypatch.setattr(jobs, "styled", replace(jobs.customers, func=function), raising=False)
        return jobs.styled

    def old():
        return "plain"

    def new(style="plain"):
        return style

    with monkeypatch.context() as unchecked:  # Django wants a task's function at the top of its module.
        unchecked.setattr(type(jobs.customers.get_backend()), "validate_task", lambda *_: None)
        later = declare(new).using(run_after=headrace_engine.now + timedelta(seconds=1))
        wanted, misspelt = later.enqueue(style="bold"), later.enqueue(stlye="bold")
        declare(old)
        headrace_engine.advance(300)
        assert finished(wanted).status == "READY"
        declare(new)
        headrace_engine.advance(8)
        assert (finished(wanted).return_value, finished(misspelt).errors[0].exception_class) == ("bold", TypeError)


def test_a_task_that_no_worker_gets_fails_after_ten_minutes(headrace_engine, monkeypatch):
    result = enqueue_for_later(headrace_engine, jobs.introspect)
    with monkeypatch.context() as old_code:
        old_code.delattr(jobs, "introspect")
        headrace_engine.advance(610)
    assert (finished(result).status, result.errors[0].exception_class) == ("FAILED", TaskNotOnWorker)
    assert "old worker" in result.errors[0].traceback
    headrace_engine.get(result.id).retry()
    assert finished(result).status == "SUCCESSFUL"


def test_a_module_with_a_broken_import_fails_its_task_at_once(headrace_engine, monkeypatch):
    result = enqueue_for_later(headrace_engine, jobs.introspect)
    with monkeypatch.context() as broken:
        broken.delitem(sys.modules, jobs.__name__)
        broken.setitem(sys.modules, "shop.models", None)
        headrace_engine.advance(2)
    assert (finished(result).status, result.errors[0].exception_class) == ("FAILED", ModuleNotFoundError)


def test_the_context():
    result = finished(jobs.introspect.enqueue())
    assert result.return_value == [1, result.id, "RUNNING"]


@pytest.mark.parametrize("aware", [True, False])
def test_deferral(headrace_engine, settings, aware):
    settings.USE_TZ = aware
    later = timezone.now() + timedelta(hours=1)
    result = jobs.add.using(run_after=later).enqueue(1)
    headrace_engine.advance(3500)
    assert finished(result).status == "READY"
    headrace_engine.advance(200)
    assert finished(result).finished_at >= later - timedelta(seconds=1)
    assert jobs.add.get_result(result.id).task.run_after == later


def test_higher_priorities_go_first(headrace_engine):
    later = headrace_engine.now + timedelta(minutes=1)
    for priority in (0, -100, 100, 5):
        jobs.add.using(priority=priority, run_after=later, queue_name="mail").enqueue(priority)
    headrace_engine.advance(61)
    assert [each["call"].priority for each in headrace_engine.calls("django.tasks.call")] == [100, 5, 0, -100]


def test_a_cancelled_task_has_failed(headrace_engine):
    result = jobs.add.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(1)
    headrace_engine.get(result.id).cancel()
    assert finished(result).errors[0].exception_class.__name__ == "RunCancelled"


def test_it_is_enqueued_on_commit(heard):
    with transaction.atomic():
        result = jobs.add.enqueue(1)
        assert heard == []
    assert finished(result).return_value == [1, "sum"]


def test_a_retried_action_enqueues_each_task_once(headrace_engine):
    enqueue_and_fail_once.start().result()
    headrace_engine.advance(timedelta(hours=2))
    calls = sorted((*each["call"].args, each["call"].queue) for each in headrace_engine.calls("django.tasks.call"))
    assert calls == [*((n, "default") for n in (1, 1, 2, 3, 4)), (4, "mail")]


def test_unknown_results():
    for id in ("nothing", "", 7, echo.start("a").id):
        with pytest.raises(exceptions.TaskResultDoesNotExist):
            jobs.add.get_result(id)
    with pytest.raises(exceptions.TaskResultMismatch):
        jobs.fail.get_result(jobs.add.enqueue(1).id)


def test_what_no_worker_could_run_is_refused(headrace_engine):
    with pytest.raises(TypeError, match="Unsupported type"):
        jobs.add.enqueue(Customer())
    with pytest.raises(InvalidTask, match="no task for 'plain'"):
        jobs.task(jobs.plain).enqueue()
    assert headrace_engine.runs() == []


def test_a_task_is_not_mistaken_for_an_action(headrace_engine):
    def schedule(task):
        headrace_engine.schedules.set("nightly", task, every=60)

    def declare_schedule(task):
        app.schedule("nightly", task, every=60)

    def override(task):
        with headrace_engine.override(task, print):
            pass

    task = next(each for each in vars(jobs).values() if isinstance(each, base.Task))
    for use in (headrace_engine.runs, headrace_engine.calls, schedule, declare_schedule, override):
        with pytest.raises(HeadraceError, match=f"tag='{task.module_path}'"):
            use(task)


def test_a_task_that_asks_to_be_retried_has_25_attempts(headrace_engine):
    result = jobs.insist.enqueue()
    headrace_engine.advance(60)
    result.refresh()
    assert (result.status, result.attempts) == ("FAILED", 25)


def test_a_task_that_is_handed_back_names_the_workers_with_other_tasks(tmp_path, monkeypatch):
    def worker():
        code = OtherCode(app, store)
        advert = fleet.advertise("worker", every_queue=True, signatures=code.signatures())
        stack.enter_context(fleet.Lease(store, fleet.new_member("worker"), advert))
        return code

    def review(code, error):
        report = Failed("run", "task", failure_of(error))
        code.review(SimpleNamespace(action=CALL_TASK, queue="default"), report, error)
        return report.declined, report.taker

    def added():
        pass

    monkeypatch.setattr("headrace_worker.attempts.other_code._FRESH_SECONDS", 0)
    with closing(open_store(f"sqlite:///{tmp_path}/store.db", app.name)) as store, ExitStack() as stack:
        old, _ = worker(), worker()
        assert review(old, TaskNotOnWorker()) == (True, "")
        added.__qualname__ = "added"
        jobs.library.task(added)
        new = worker()
        assert review(old, TaskNotOnWorker()) == (True, new.signatures()[CALL_TASK])
        assert review(old, TypeError("a misspelt parameter")) == (False, "")
