import asyncio
import hashlib
import sys
import threading

import pytest

from headrace_broker import refusals
from headrace_broker.blobs import Blobs
from headrace_core.context import context
from headrace_core.flow.declarations.policies import Retry
from headrace_core.identity import node_key
from headrace_core.messages import Done
from headrace_core.packing import pack
from headrace_core.values import blobs_in
from headrace_core.workspace import File, unstow_files
from headrace_worker.attempts.executor import Executor
from tests.support.stand_in_scheduler import make_task

RATES = {"tax": 1}


@pytest.fixture
def blobs(store):
    return Blobs(store)


@pytest.fixture
def executor(app, blobs):
    return Executor(app, blobs)


@pytest.fixture
def run(executor):
    return lambda *args, **fields: executor.run(make_task(*args, **fields))[0]


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def test_an_action_sees_its_attempt(app, run):
    @app.action
    async def who() -> tuple:
        now = context()
        return now.run_id, now.node_id, now.attempt, now.idempotency_key, now.cancelled

    async def from_an_async_test():
        return run("who", key="order-1")

    expected = ("run", "root.who", 2, node_key("holder/0", "root.who"), False)
    assert app.values.decode(run("who", attempt=2).value) == expected
    assert app.values.decode(asyncio.run(from_an_async_test()).value)[3] == "order-1"


@pytest.mark.parametrize("name", ["plain", "awaiting"])
@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt, asyncio.CancelledError, Unprintable])
def test_any_exception_fails_the_attempt_with_the_actions_own_traceback(app, run, name, error):
    @app.action
    def plain():
        raise error

    @app.action
    async def awaiting():
        raise error

    failure = run(name).failure
    assert (failure.code, failure.type) == ("action_failed", error.__name__)
    assert failure.traceback.count("File ") == 1
    assert f"in {name}" in failure.traceback


def test_an_exception_that_exits_when_described_still_ends_the_attempt(app, run):
    @app.action
    def hostile():
        raise type("Hostile", (Exception,), {"__str__": lambda _: sys.exit()})

    assert "Hostile" in run("hostile").failure.message


def test_a_wrong_or_unencodable_result_is_refused(app, run):
    @app.action
    def wrong() -> int:
        return "1"

    app.action(lambda: threading.Lock(), name="lock")
    assert run("wrong").failure.code == "invalid_result"
    assert run("lock").failure.code == "unencodable_value"


@pytest.mark.parametrize(("delay", "asked"), [(lambda _: 3, 3), (lambda _: "soon", None), (lambda _: sys.exit(), None)])
def test_the_retry_policy_is_asked_for_a_delay(app, run, delay, asked):
    app.action(lambda: 1 / 0, name="divide", retry=Retry(delay=delay))
    report = run("divide")
    assert (report.failure.type, report.delay) == ("ZeroDivisionError", asked)


def test_a_large_result_is_held_and_an_outage_is_waited_out(app, executor, blobs, store, monkeypatch):
    app.action(lambda: b"x" * 100_000, name="large")
    outages, pin = [refusals.unavailable("there", "down"), refusals.full("there", "Wait")], store.put_blobs

    def flaky(*args):
        if outages:
            raise outages.pop()
        return pin(*args)

    monkeypatch.setattr(store, "put_blobs", flaky)
    report, blob_refs = executor.run(make_task("large"))
    assert blob_refs == {blobs_in(report.value)[0][0]}
    assert app.values.decode(report.value, blobs.load) == b"x" * 100_000


def test_large_bytes_are_checked_and_stored_as_any_value_is(app, run, blobs):
    @app.action(name="text")
    def text() -> str:
        return value

    value = bytes(range(256)) * 10_000
    app.action(lambda: value, name="large")
    reference, encoded = run("large").value, app.values.encode(value)
    assert blobs_in(reference) == [(hashlib.sha256(encoded).hexdigest(), len(encoded))]
    assert app.values.decode(reference, blobs.load) == app.values.decode(reference, blobs.load_value) == value
    assert run("text").failure.code == "invalid_result"


def test_only_unchanged_code_with_the_tasks_fingerprint_is_cacheable(app, executor, run, monkeypatch):
    @app.action(cache=True)
    def tax(edit: bool = False) -> int:
        RATES["tax"] += edit
        return RATES["tax"]

    monkeypatch.setitem(RATES, "tax", 1)
    own = executor.code["tax"].fingerprint
    assert run("tax", fingerprint=own).cacheable
    assert not run("tax", fingerprint="another").cacheable
    executor.overrides["tax"] = lambda edit: 0
    assert not run("tax", fingerprint=own).cacheable
    executor.overrides.clear()
    assert not run("tax", {"edit": True}, fingerprint=own).cacheable
    assert not run("tax", fingerprint=own).cacheable


def test_an_override_implements_a_declared_action(app, executor, run):
    app.declare(lambda: None, name="remote", queue="gpu")
    assert executor.subqueues(None) == []
    assert run("remote").failure.code == "unresolved_action"
    executor.overrides["remote"] = lambda: 4
    assert executor.subqueues(None) == ["gpu/remote/sealed"]
    assert app.values.decode(run("remote").value) == 4


def test_an_undo_gets_the_result_and_the_arguments(app, run):
    undone = []
    book = app.action(lambda seat: 1, name="book", tier="compensable")
    assert isinstance(run("book", {"seat": 1}, role="undo"), Done)
    book.undo(lambda result, seat: undone.append((result, seat)) or threading.Lock())
    assert isinstance(run("book", {"seat": 2}, role="undo", result=app.values.encode("ticket")), Done)
    run("book", {"seat": 3}, role="undo")
    assert undone == [("ticket", 2), (None, 3)]


def test_a_merge_reports_the_merged_files(app, executor, run, blobs):
    def stored(data, executable=False):
        digest = hashlib.sha256(data).hexdigest()
        blobs.put({digest: lambda: [data]})
        return File(digest, len(data), executable)

    edit = app.action(lambda: None, name="edit")
    conflicts = pack([("kept", None, stored(b"a"), stored(b"b", True)), ("gone", stored(b"a"), stored(b"b"), None)])
    assert run("edit", conflicts, role="merge").failure.code == "merge_conflict"
    edit.merge(lambda path, base, first, second: second and (first + second).decode())
    report, blob_refs = executor.run(make_task("edit", conflicts, role="merge"))
    changes = unstow_files(report.changes, blobs.load)
    assert [blobs.load(digest) for digest in blob_refs] == [b"ab"]
    assert changes == {"kept": stored(b"ab", True), "gone": None}
