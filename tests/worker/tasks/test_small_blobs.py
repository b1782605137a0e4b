import os

import pytest

from headrace_broker import refusals
from headrace_broker.blobs import SMALL_BYTES, Blobs
from headrace_broker.opening import open_store
from headrace_broker.store import CHUNK_BYTES
from headrace_core.messages import Done, Task
from headrace_core.values import blob_ref, blobs_in
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.tasks.claims import Claims
from headrace_worker.tasks.small_blobs import fetch_arguments


@pytest.fixture
def blobs(tmp_path):
    store = open_store(f"sqlite:///{tmp_path}/store.db", "app")
    yield Blobs(store)
    store.close()


def attempt_with(arguments=b""):
    return Attempt(Task(os.urandom(8), "run", "node", "action", arguments, "owner"))


def test_attempts_are_given_their_small_arguments_unless_those_are_damaged(blobs):
    small, large = os.urandom(100_000), os.urandom(SMALL_BYTES + 1)
    blobs.store.put_blobs({"0" * 64: b"damaged"})
    references = [blobs.keep(small), blobs.keep(large), blob_ref("0" * 64, 7), b""]
    attempts = list(map(attempt_with, references))
    fetch_arguments(blobs, attempts)
    assert [attempt.fetched for attempt in attempts] == [{blobs_in(references[0])[0][0]: small}, {}, {}, {}]


def test_the_next_claim_is_limited_to_what_can_be_read_at_once(blobs):
    assert fetch_arguments(blobs, [attempt_with(), attempt_with()]) is None
    limit = fetch_arguments(blobs, [attempt_with(blobs.keep(os.urandom(SMALL_BYTES))) for _ in range(50)])
    attempts = [attempt_with(blobs.keep(os.urandom(SMALL_BYTES))) for _ in range(limit)]
    fetch_arguments(blobs, attempts)
    assert 1 < limit < 50
    assert all(attempt.fetched for attempt in attempts)


def test_results_are_stored_in_bounded_writes_before_their_reports_and_outlast_an_outage(blobs, monkeypatch):
    store, put, calls = blobs.store, blobs.store.put_blobs, []

    def put_blobs(contents, *more):
        calls.append(len(contents))
        if len(calls) == 1:
            raise refusals.unavailable("there", "down")
        put(contents, *more)

    monkeypatch.setattr(store, "put_blobs", put_blobs)
    monkeypatch.setattr(
        store, "report", lambda _, reports, refs: calls.append(f"{len(refs)} reports") or [1] * len(refs)
    )
    claims, results = Claims(store, blobs, "worker", None, lambda: None), {}
    for number in range(12):
        attempt, digest = attempt_with(), f"{number:064}"
        results[digest] = os.urandom(CHUNK_BYTES // 11)
        attempt.unstored, attempt.blob_refs = (digest, results[digest]), frozenset([digest])
        claims.settle(attempt, Done("run", attempt.task.id, blob_ref(digest, 1), 0))
    while claims.outbox.waiting:
        claims.outbox.flush()
    assert calls == [10, 10, "10 reports", 2, "2 reports"]
    assert store.get_blobs(list(results)) == list(results.values())
