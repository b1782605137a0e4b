import threading

import pytest

import headrace as hr
from tests.support.stage import Stage
from tests.support.waiting import eventually


def blocking(stage, go, **options):
    """An action that stays in until `go` is set, and logs how many are in with it."""
    inside = []

    @stage.app.action(**options)
    def call(key: str = ""):
        inside.append(key)
        stage.log.append(len(inside))
        go.wait(20 if key != "free" else 0)
        inside.remove(key)

    return call


def test_a_limit_holds_across_runs_and_says_who_waits_for_it(threaded):
    go = threading.Event()
    call = blocking(threaded, go, limit=hr.Limit("api", concurrency=2))
    first = [threaded.start(call) for _ in range(2)]
    eventually(lambda: len(threaded.log) == 2)
    rest = [threaded.start(call) for _ in range(3)]
    assert [threaded.waits(run, "limit")[0].name for run in rest] == ["api"] * 3
    rest.pop().cancel()
    go.set()
    threaded.client.results(first + rest, 20)
    assert (len(threaded.log), max(threaded.log)) == (4, 2)


def test_a_blocked_key_blocks_no_other(threaded):
    go = threading.Event()
    call = blocking(threaded, go, limit=hr.Limit("api", concurrency=1, key=lambda key: key))
    busy = [threaded.start(call, "busy") for _ in range(3)]
    threaded.execute(call, "free")
    assert not any(run.done() for run in busy)
    go.set()
    threaded.client.results(busy, 20)


def test_a_cancelled_attempt_keeps_its_place_until_it_has_ended(threaded):
    go = threading.Event()
    call = blocking(threaded, go, limit=hr.Limit("api", concurrency=1))
    first = threaded.start(call)
    eventually(lambda: threaded.log)
    first.cancel()
    second = threaded.start(call)
    threaded.waits(second, "limit")
    go.set()
    second.result(20)
    assert threaded.log == [1, 1]


def test_agents_count_against_a_cap_of_their_own(app_name, redis_url):
    with Stage(hr.App(app_name, max_agents=1), redis_url) as stage:
        go = threading.Event()
        agent, plain = blocking(stage, go, kind="agent"), stage.step("plain")
        first = stage.start(agent)
        eventually(lambda: stage.log)
        second = stage.start(agent)
        assert (stage.waits(second, "limit")[0].name, stage.execute(plain)) == ("agents", "plain")
        go.set()
        stage.client.results([first, second], 20)
        assert stage.log == [1, "plain", 1]


def test_a_rate_counts_every_attempt(app, stage):
    @app.action(limit=hr.Limit("api", rate=2, per=0.05), retry=hr.Retry(initial=0))
    def call(x: int):
        stage.log.append(stage.now())
        assert hr.context().attempt > 1

    stage.execute(app.flow(lambda: hr.each(range(3), call), name="fan"))
    times = sorted(stage.log)
    assert len(times) == 6
    assert all(later - earlier >= 0.0499 for earlier, later in zip(times, times[2:], strict=False))


def test_waiters_are_let_through_by_priority(app, virtual):
    call = app.action(lambda name: virtual.log.append(name), name="call", limit=hr.Limit("api", rate=1))
    runs = [virtual.start(call, name, priority=level) for name, level in [("a", 0), ("b", 0), ("c", 0), ("d", 5)]]
    virtual.client.results(runs)
    assert virtual.log == ["a", "d", "b", "c"]


@pytest.mark.parametrize("bound", [{"rate": 1}, {"rate": 1, "concurrency": 1}], ids=repr)
def test_a_paused_run_keeps_no_place_from_the_others(app, virtual, bound):
    call = app.action(lambda name: virtual.log.append(name), name="call", limit=hr.Limit("api", **bound))
    _, paused, last = (virtual.start(call, name) for name in "abc")
    paused.pause()
    last.result(20)
    paused.resume()
    paused.result(20)
    assert virtual.log == ["a", "c", "b"]
