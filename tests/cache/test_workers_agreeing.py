"""One scheduler against adverts that the test lists, so that no worker's timing is involved."""

from contextlib import closing

import pytest

from headrace_broker.opening import open_store
from headrace_core import names
from headrace_core.action_code import AppCode
from headrace_core.packing import pack
from headrace_core.records import Advert, Code
from headrace_scheduler.agreement import WorkerCode


@pytest.fixture
def store(store_url, app_name):
    with closing(open_store(store_url, app_name)) as store:
        yield store


@pytest.fixture
def op(app):
    return app.action(lambda: 1, name="one", cache=True).usage.op


def join(store, member, fingerprint, queue="default", action="one", classes=None):
    code = {} if fingerprint is None else {action: Code(fingerprint, {})}
    subqueues = (names.subqueue(queue, action, "sealed"),)
    store.renew(member, 60, pack(Advert("worker", "elsewhere", 1, "0", subqueues, code=code, classes=classes or {})))


def agreed(worker_code, op):
    worker_code.refresh()
    return worker_code.agreement_on(op).code.fingerprint


def test_only_the_workers_that_could_get_the_task_have_a_say(app, store, op):
    worker_code = WorkerCode(app, store)
    join(store, "worker-without-it", None, action="other")
    assert agreed(worker_code, op) == AppCode(app).code("one").fingerprint != ""
    join(store, "worker-of-another-queue", "aa", queue="gpu")
    assert agreed(worker_code, op) == "aa"
    join(store, "worker-1", "bb")
    assert agreed(worker_code, op) == "bb"


@pytest.mark.parametrize("other", ["bb", "", None], ids=["other code", "no fingerprint", "doesn't cache it"])
def test_one_dissenter_bypasses_the_cache_while_it_lives(app, store, op, other):
    worker_code = WorkerCode(app, store)
    join(store, "worker-1", "aa")
    join(store, "worker-2", other)
    assert agreed(worker_code, op) == ""
    store.renew("worker-2", 0)
    assert agreed(worker_code, op) == "aa"


@pytest.mark.parametrize("advert", [b"\xc1", pack(["another role", "elsewhere", 1, "9"])], ids=["damaged", "newer"])
def test_an_unreadable_advert_bypasses_the_cache_while_its_worker_lives(app, store, op, advert):
    worker_code = WorkerCode(app, store)
    join(store, "worker-1", "aa")
    store.renew("worker-2", 60, advert)
    assert agreed(worker_code, op) == ""
    store.renew("worker-2", 0)
    assert agreed(worker_code, op) == "aa"


def test_a_new_scheduler_doubts_older_code_until_its_lease_would_have_ended(app, store, op, monkeypatch):
    join(store, "worker-killed-perhaps", "aa")
    assert agreed(WorkerCode(app, store), op) == ""
    monkeypatch.setattr("headrace_scheduler.agreement.LEASE_SECONDS", 0)
    assert agreed(WorkerCode(app, store), op) == "aa"


@pytest.mark.parametrize(
    ("digests", "accepted"),
    [(["a", "a"], True), (["a", None], True), (["a", "b"], False), (["a", ""], False), ([None], False)],
)
def test_a_class_needs_one_worker_for_it_and_none_against(app, store, op, digests, accepted):
    worker_code = WorkerCode(app, store)
    for number, digest in enumerate(digests):
        join(store, f"worker-{number}", "aa", classes=None if digest is None else {"Order": digest})
    worker_code.refresh()
    assert worker_code.agreement_on(op).accepts({"Order": "a"}) is accepted
