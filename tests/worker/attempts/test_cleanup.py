import asyncio
import threading
import time
from contextlib import asynccontextmanager, contextmanager

import pytest

from headrace_core.context import context
from headrace_core.messages import Failed
from tests.support.waiting import eventually


@pytest.fixture
def time_out(serve, scheduler):
    """Starts an action, and ends its timeout once `ready` is set."""

    def time_out(action, ready):
        serve()
        task = scheduler.send(action.name, timeout=0.001)
        assert ready.wait(20)
        scheduler.abort(task)
        return scheduler.hear(task, Failed).failure

    return time_out


def linger(ready):
    """Until a moment after the timeout has been noticed."""
    ready.set()
    eventually(lambda: context().cancelled)
    for _ in range(10):
        time.sleep(0.01)


async def linger_async(ready):
    await asyncio.to_thread(linger, ready)


def spin():
    while True:
        time.sleep(0.001)


@pytest.mark.parametrize("form", ["finally", "except", "generator", "class"])
def test_a_timeout_waits_for_cleanup_and_then_stops_the_action(app, time_out, form):
    lock, ready = threading.Lock(), threading.Event()

    def release(*_):
        linger(ready)
        lock.release()

    @contextmanager
    def generator():
        yield
        release()

    class Manager:
        def __enter__(self):
            pass

        def __exit__(self, *_):
            release()

    def fails():
        try:
            raise KeyError
        except KeyError:
            release()
            raise

    @app.action
    def tidy() -> None:
        lock.acquire()
        if form == "finally":
            try:
                time.sleep(0)
            finally:
                release()
        elif form == "except":
            with pytest.raises(KeyError):
                fails()
        else:
            with generator() if form == "generator" else Manager():
                pass
        spin()

    why = time_out(tidy, ready)
    assert (why.code, "in spin" in why.traceback, lock.locked()) == ("attempt_timed_out", True, False)


@pytest.mark.parametrize("form", ["finally", "manager", "subtask"])
def test_an_async_timeout_waits_for_cleanup_too(app, time_out, form):
    ready, released = threading.Event(), []

    @asynccontextmanager
    async def manager():
        yield
        await linger_async(ready)
        released.append(1)

    async def plain():
        try:
            await asyncio.sleep(0)
        finally:
            await linger_async(ready)
            released.append(1)

    @app.action
    async def tidy() -> None:
        if form == "manager":
            async with manager():
                pass
        else:
            await (asyncio.gather(plain()) if form == "subtask" else plain())
        await asyncio.Event().wait()

    why = time_out(tidy, ready)
    assert (why.code, "CancelledError" in why.traceback, released) == ("attempt_timed_out", True, [1])


def test_waiting_for_a_task_group_is_not_cleanup(app, time_out, monkeypatch):
    monkeypatch.setattr("headrace_worker.attempts.attempt._CLEANUP_SECONDS", 600)
    ready = threading.Event()

    @asynccontextmanager
    async def tasks():
        async with asyncio.TaskGroup() as group:
            yield group

    @app.action
    async def waits() -> None:
        async with tasks() as group:
            group.create_task(asyncio.Event().wait())
            ready.set()

    assert "CancelledError" in time_out(waits, ready).traceback


def test_cleanup_that_never_ends_is_interrupted_after_all(app, time_out, monkeypatch):
    monkeypatch.setattr("headrace_worker.attempts.attempt._CLEANUP_SECONDS", 0.1)
    ready = threading.Event()

    @app.action
    def endless() -> None:
        try:
            ready.set()
        finally:
            spin()

    assert "in spin" in time_out(endless, ready).traceback


def test_a_coroutine_that_never_yields_is_interrupted(app, time_out):
    ready = threading.Event()

    @app.action
    async def blocks() -> None:
        ready.set()
        spin()

    assert "AttemptTimedOut" in time_out(blocks, ready).traceback
