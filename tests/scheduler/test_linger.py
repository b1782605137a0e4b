"""Whom a scheduler may keep waiting, to fill its batches."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from headrace.starts.order import STREAK_MICROS, StartOrder
from headrace_broker.batch import ORIGIN, Delivery
from headrace_core import names
from headrace_core.messages import Submission, unpack_submission
from headrace_core.records import Header
from headrace_scheduler.linger import Linger
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Grant
from tests.support.shop import make_shop

NOW, LONGEST = 100.0, 0.008


def pause(*streaks, created=NOW, ended=False, ids=range(100)):
    origins = [Submission(str(id), b"", "f", b"", streak=streak) for id, streak in zip(ids, streaks, strict=False)]
    runs = {origin.run: Run(origin, Header("running", created)) for origin in origins}
    stepper = SimpleNamespace(
        touched=runs, memory=SimpleNamespace(runs={} if ended else runs), intake=SimpleNamespace(is_busy=False)
    )
    return Linger(LONGEST).after(stepper, Delivery([b""] * len(runs), NOW))


def test_only_a_long_streak_of_starts_that_no_one_waits_for_gets_the_longest_pause():
    assert pause(*[1000] * 10) == LONGEST
    assert pause(*[1000] * 9, 0) == pause(*range(1, 11)) == pause(*[0] * 10) < LONGEST / 4


def test_a_long_streak_is_batched_even_if_the_workers_keep_up_with_it():
    assert pause(*[1000] * 10, ended=True) == LONGEST
    assert pause(*[0] * 10, ended=True) == pause(1000, ended=True) == 0


def test_one_inboxs_share_of_a_bulk_start_is_not_lingered_on():
    in_one_inbox = [id for id in range(1000) if names.partition(str(id)) == "p1"]
    assert pause(*[1000] * 10, ids=in_one_inbox) == 0


def test_a_lone_run_and_reports_never_wait():
    assert pause(1000) == pause(*[1000] * 10, created=NOW - 1) == 0


def test_waiting_for_a_result_ends_a_clients_streak(app_name, store_url, monkeypatch):
    monkeypatch.setattr("headrace.starts.order.STREAK_MICROS", 60_000_000)
    shop = make_shop(app_name)
    with shop.app.serve(store_url) as client:
        runs = [client.start(shop.gated) for _ in range(3)]
        with pytest.raises(TimeoutError):
            runs[0].result(0.001)
        runs += [client.start(shop.gated) for _ in range(2)]
        origins = client.connection.store.read([names.run_record(run.id) for run in runs], ORIGIN)
    assert [unpack_submission(origin).streak for origin in origins] == [0, 1, 2, 0, 1]


def test_each_wait_of_another_thread_halves_a_long_streak_but_does_not_end_it(app_name, store_url, monkeypatch):
    monkeypatch.setattr("headrace.starts.order.STREAK_MICROS", 60_000_000)
    shop = make_shop(app_name)
    with shop.app.connect(store_url) as client, ThreadPoolExecutor(1) as other:
        runs = [client.start(shop.gated) for _ in range(80)]
        for _ in range(2):
            other.submit(client.connection.wait, runs[0]._promise, 0).result()
            runs += [client.start(shop.gated) for _ in range(2)]
        origins = client.connection.store.read([names.run_record(run.id) for run in runs[-5:]], ORIGIN)
    assert [unpack_submission(origin).streak for origin in origins] == [79, 40, 41, 32, 33]


@pytest.mark.parametrize(
    ("before", "pause", "after"), [(10, 0.5, 10), (10, 1.5, 0), (400, 1.5, 200), (400, 3.5, 50), (400, 1e9, 0)]
)
def test_a_senders_pause_ends_a_short_streak_and_wears_a_long_one_down(before, pause, after):
    connection = SimpleNamespace(store_time=lambda: NOW)
    order, start = StartOrder(connection), Submission("run", b"", "f", b"")
    for _ in range(before):
        order.stamp([start])
    connection.store_time = lambda: NOW + pause * STREAK_MICROS / 1e6
    order.stamp([start])
    assert start.streak == after


def test_only_quick_steps_in_the_middle_of_stretches_are_left_to_gather():
    def behind(*grants, others=0, neighbour_moved=0, at_work=1):
        runs = {
            "neighbour": SimpleNamespace(touched=neighbour_moved),
            "chain": SimpleNamespace(touched=NOW, at_work=range(at_work)),
        }
        stepper = SimpleNamespace(touched={"chain": runs["chain"]}, memory=SimpleNamespace(runs=runs))
        step = SimpleNamespace(grants=grants, now=NOW)
        return Linger(LONGEST).behind_stretches(stepper, step, Delivery([b""] * (len(grants) + others), NOW))

    quick = Grant(0.0001, NOW + 1)
    assert behind(quick) == 0.003
    assert behind(quick, neighbour_moved=NOW - 0.001) == behind(quick, at_work=2) == 0
    assert behind(quick, Grant(0.0001, NOW + 0.001)) == pytest.approx(0.0005)
    assert behind(quick, others=1) == behind(Grant(0.1, NOW + 1)) == behind(Grant(0.0001, NOW - 1)) == 0


def test_failed_messages_gather_unless_they_are_few_or_other_runs_have_just_moved():
    def after(linger, now, *states, message=b"{}"):
        origins = [Submission(str(id), b"", "f", b"", actor_message=message) for id in range(len(states))]
        runs = {origin.run: Run(origin, Header(state, now)) for origin, state in zip(origins, states, strict=True)}
        stepper = SimpleNamespace(touched=runs, intake=SimpleNamespace(is_busy=False))
        return linger.behind_failures(stepper, Delivery([b""] * len(runs), now))

    linger, failing = Linger(LONGEST), ["failed", "waiting", "failed"]
    assert after(linger, NOW, *failing) == LONGEST
    assert after(linger, NOW, "failed") == after(linger, NOW, *["succeeded", "running"] * 5) == 0
    assert after(linger, NOW, *failing, message=b"") == after(linger, NOW + 0.01, *failing) == 0
    assert after(linger, NOW + 1, *failing) == LONGEST
