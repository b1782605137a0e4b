import asyncio
import decimal
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from pathlib import Path

import dramatiq
import pytest

import headrace as hr
from headrace_worker.attempts import directory
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture(params=["plain", "async", "plain, giving a coroutine"])
def declare(request, app):
    def declare(fn):
        async def awaits(*args):
            await asyncio.sleep(0)
            return fn(*args)

        forms = {"plain": lambda *args: fn(*args), "async": awaits}
        return app.action(name=fn.__name__)(forms.get(request.param, lambda *args: awaits(*args)))

    return declare


@pytest.fixture
def shared_directory(monkeypatch):
    """As on a system that gives no thread a directory of its own."""
    monkeypatch.setattr(directory, "detach_thread", lambda: False)


def test_context_variables_end_with_their_attempt(app, declare, client_of):
    tenant = ContextVar("tenant", default=None)

    @declare
    def enter(name):
        before = [tenant.get(), decimal.getcontext().prec]
        tenant.set(name)
        decimal.getcontext().prec = 3
        return before

    assert decimal.getcontext().prec == 28
    with client_of(app) as client:
        assert [client.execute(enter, name) for name in "ab"] == [[None, 28]] * 2
    assert (tenant.get(), decimal.getcontext().prec) == (None, 28)


def test_what_middleware_sets_reaches_only_its_own_attempt(redis_url, app_name):
    first = ContextVar("first", default=None)

    class Remember(dramatiq.Middleware):
        def before_process_message(self, broker, message):
            first.set(first.get() or message.options["run_id"])

    app = hr.App(app_name, middleware=[Remember()])

    @app.action
    def is_own() -> bool:
        return first.get() == hr.context().run_id

    with app.serve(redis_url, threads=1) as client:
        assert client.execute(is_own)
        assert client.execute(is_own)


@pytest.mark.parametrize("system", ["private", "shared"])
def test_a_change_of_directory_ends_with_its_attempt(app, declare, client_of, tmp_path, system, request):
    if system == "shared":
        request.getfixturevalue("shared_directory")

    @declare
    def wander(fail):
        before = os.getcwd()
        os.chdir(hr.context().workspace)
        assert Path.cwd() == hr.context().workspace
        os.chdir("..")
        if fail:
            raise ValueError
        return before

    with client_of(app) as client:
        with pytest.raises(hr.RunFailed, match="ValueError"):
            client.execute(wander, True)
        assert [client.execute(wander, False) for _ in range(2)] == [str(tmp_path)] * 2
    assert Path.cwd() == tmp_path


def test_a_thread_of_the_action_cannot_leave_the_process_in_its_workspace(app, client_of, tmp_path):
    @app.action
    def wander() -> None:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(os.chdir, hr.context().workspace).result()

    with client_of(app) as client:
        client.execute(wander)
    assert Path.cwd() == tmp_path


def test_a_pools_new_thread_does_not_begin_in_the_directory_of_one_attempt(app, redis_url, tmp_path):
    @app.action
    async def wander() -> list[bool]:
        os.chdir(workspace := hr.context().workspace)
        with ThreadPoolExecutor(1) as pool:
            own = asyncio.get_running_loop().run_in_executor(pool, Path.cwd)
            others = pool.submit(Path.cwd).result()
            return [Path.cwd() == workspace, await own == workspace, others == tmp_path]

    with app.serve(redis_url) as client:
        assert client.execute(wander) == [True] * 3


def test_attempts_that_run_at_once_each_have_their_own_directory(app, redis_url, tmp_path):
    arrived, go = [], threading.Event()

    def move(moves):
        if moves:
            os.chdir(hr.context().workspace)
        arrived.append(1)
        return str(hr.context().workspace if moves else tmp_path)

    @app.action
    def plain(moves: bool) -> bool:
        expected = move(moves)
        go.wait(20)
        return {os.getcwd(), subprocess.check_output(["pwd", "-P"], text=True).strip()} == {expected}

    async def where():
        return os.getcwd()

    @app.action
    async def awaits(moves: bool) -> bool:
        expected, seen = move(moves), set()
        while not (seen and go.is_set()):
            await asyncio.sleep(0)
            seen |= {os.getcwd(), *await asyncio.gather(where(), asyncio.to_thread(os.getcwd))}
        return seen == {expected}

    with app.serve(redis_url) as client:
        runs = [client.start(action, moves) for action in (plain, awaits) for moves in (False, True, False, True)]
        eventually(lambda: len(arrived) == len(runs))
        assert Path.cwd() == tmp_path
        go.set()
        assert client.results(runs) == [True] * len(runs)


def test_where_the_directory_is_shared_attempts_take_turns_or_are_refused(app, redis_url, shared_directory):
    moved, go = threading.Event(), threading.Event()

    @app.action
    def plain() -> bool:
        os.chdir(hr.context().workspace)
        moved.set()
        go.wait(20)
        return Path.cwd() == hr.context().workspace

    @app.action
    async def awaits() -> None:
        os.chdir("/")

    with app.serve(redis_url) as client:
        runs = [client.start(plain) for _ in range(3)]
        assert moved.wait(20)
        with pytest.raises(hr.RunFailed) as refusal:
            client.execute(awaits)
        go.set()
        assert client.results(runs) == [True] * 3
    assert refusal.value.failure.code == "directory_in_use"


@pytest.mark.parametrize(("ending", "code"), [("exit", 0), ("exit 3", 3), ("raise", 1), ("return", 0)])
def test_a_forked_child_ends_where_the_action_does(app, declare, client_of, ending, code):
    @declare
    def forks():
        (kept := hr.context().workspace / "kept").touch()
        if child := os.fork():
            return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), kept.exists()]
        if ending == "raise":
            raise ValueError
        return None if ending == "return" else sys.exit(code)

    with client_of(app) as client:
        assert client.start(forks).result(20) == [code, True]


@pytest.mark.parametrize(("where", "code"), [("task", 3), ("thread", 3), ("awaits", 1)])
def test_a_child_forked_beside_the_event_loop_runs_nothing_on_it(app, client_of, where, code):
    def fork():
        return os.fork() or (0 if where == "awaits" else sys.exit(3))

    async def subtask():
        return await asyncio.sleep(0, fork())

    @app.action
    async def forks() -> int:
        child = await (asyncio.to_thread(fork) if where == "thread" else asyncio.create_task(subtask()))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    with client_of(app) as client:
        assert client.start(forks).result(20) == code


def test_a_thread_is_told_how_to_get_the_context(app, client_of):
    @app.action
    def threaded() -> str:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(copy_context().run, hr.context).result() is hr.context()
            return str(pool.submit(hr.context).exception())

    @app.action
    async def offloads() -> bool:
        return await asyncio.get_running_loop().run_in_executor(None, hr.context) is hr.context()

    with client_of(app) as client:
        assert "copy_context().run" in client.execute(threaded)
        assert client.execute(offloads)


@pytest.mark.parametrize("fails", [False, True])
def test_the_last_progress_is_kept(app, declare, client_of, fails):
    @declare
    def counts():
        for done in range(1, 101):
            hr.context().progress(done, 100)
        assert not fails

    with client_of(app) as client:
        run = client.start(counts)
        eventually(run.done)
        assert run.nodes()[0].progress == (100, 100)
