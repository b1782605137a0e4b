"""What one step writes, and what one event costs, has a bound."""

import headrace as hr
from headrace.testing import Engine
from headrace_core.messages import Probe, unpack_event

PAYLOAD = "x" * 60_000


def size_of(batch):
    values = [value or b"" for fields in batch.puts.values() for value in fields.values()]
    values += [task.data for tasks in batch.tasks.values() for task in tasks]
    return sum(map(len, [*values, *batch.notices.values(), *(data for sent in batch.sends.values() for data in sent)]))


def test_runs_that_wake_together_and_pass_large_values_on_take_many_commits(app, virtual, commits):
    fetch, measure = app.action(lambda: PAYLOAD, name="fetch"), app.action(lambda text: len(text), name="measure")

    @app.flow
    def spread():
        with hr.after(text := fetch(), hr.sleep(5)):
            return [measure(text) for _ in range(8)]

    runs = [virtual.start(spread) for _ in range(30)]
    assert virtual.client.results(runs, 20) == [[len(PAYLOAD)] * 8] * 30
    assert max(map(size_of, commits)) < 3 << 20


def test_a_wide_plan_begins_with_a_short_step(app, commits):
    double = app.action(lambda x: 2 * x, name="double")
    flow = app.flow(lambda n: [double(x) for x in range(n)], name="wide")
    engine = Engine(app)
    for n, steps in [(500, [500]), (800, [256, 512, 32])]:
        commits.clear()
        assert engine.execute(flow, n) == list(range(0, 2 * n, 2))
        assert [len(tasks) for batch in commits for tasks in batch.tasks.values()] == steps


def test_wide_plans_that_start_together_run_each_call_once(app, threaded):
    seen = []
    note = app.action(lambda x: seen.append(x), name="note")
    flow = app.flow(lambda first: [note(first + x) for x in range(600)], name="wide")
    threaded.client.results(threaded.client.start_many(flow, [{"first": 0}, {"first": 600}]))
    assert sorted(seen) == list(range(1200))


def test_many_large_cache_hits_take_many_commits(app, virtual, commits):
    fetch = app.action(lambda: PAYLOAD, name="fetch", cache=True)
    flow = app.flow(lambda: [hr.apply(len, fetch()) for _ in range(150)], name="hits")
    virtual.execute(fetch)
    assert virtual.execute(flow) == [len(PAYLOAD)] * 150
    assert (virtual.client.calls(fetch), max(map(size_of, commits)) < 3 << 20) == (1, True)


def test_looking_for_cycles_costs_each_new_edge_one_message_for_each_edge(app, commits):
    @app.flow(idempotency_key=lambda n: n)
    def build(n: int) -> int:
        return hr.wait_for("go", int) if n < 2 else hr.apply(sum, [build.child(n - 1), build.child(n - 2)])

    engine = Engine(app)
    run = engine.start(build, 26)
    for n in (0, 1):
        engine.start(build, n).signal("go", n)
    sent = [unpack_event(data) for batch in commits for inbox in batch.sends.values() for data in inbox]
    assert run.result() == 121393
    assert 0 < sum(isinstance(event, Probe) for event in sent) <= 50 * 50


def test_the_idle_keys_of_a_rate_stay_out_of_memory(app):
    call = app.action(lambda key: key, name="call", limit=hr.Limit("api", rate=5, per=3600, key=lambda key: key))
    engine = Engine(app)
    engine.results(engine.start_many(call, [{"key": n // 3} for n in range(150)]))
    assert engine.connection._scheduler.stepper.memory.coordinators == {}
