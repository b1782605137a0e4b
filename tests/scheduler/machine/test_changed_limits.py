"""A deploy changes a limit while calls wait for it."""

from contextlib import contextmanager

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_core.messages import Acquire, Refill, Release
from headrace_core.records import Semaphore
from headrace_scheduler.declared_bounds import DeclaredBounds
from headrace_scheduler.machine.bounds import Bound, in_force
from headrace_scheduler.machine.semaphores import SemaphoreState
from headrace_scheduler.machine.step import Step, Surroundings, TaskIds
from tests.support.waiting import eventually


def declaring(*limits, **settings):
    app = hr.App("limits", **settings)
    for index, limit in enumerate(limits):
        app.action(lambda n: n, name=f"call{index}", limit=limit)
    return app


@contextmanager
def deployed(url, limit):
    with declaring(limit).serve(url, allow_volatile=True) as client:
        yield client


@pytest.mark.parametrize("key", [None, lambda n: n % 2])
@pytest.mark.parametrize("change", [{"rate": 100, "per": 3600}, {"rate": 1, "per": 0.05}])
def test_a_raised_rate_frees_its_waiters_with_no_new_call(tmp_path, change, key):
    url = f"sqlite:///{tmp_path}/store.db"
    with deployed(url, hr.Limit("api", rate=1, per=3600, key=key)) as client:
        client.results([client.start("call0", n=n) for n in range(2 if key else 1)], 20)
        runs = [client.start("call0", n=n) for n in range(4)]
        eventually(lambda: all([wait.reason for wait in run.status().waiting] == ["limit"] for run in runs))
    with deployed(url, hr.Limit("api", key=key, **change)) as client:
        assert [client.get(run.id).result(20) for run in runs] == [0, 1, 2, 3]


class Deploys:
    """One semaphore's record, which each message finds under the app that it is given."""

    def __init__(self, semaphore):
        self.id, self.fields, self.ids = semaphore.id, {}, TaskIds(0)

    def ask(self, app, count, *bound):
        tickets = self.ids.issue_many(count, "run", 1, "", 1)
        self.handle(app, 1, *(Acquire(self.id, ticket, *bound) for ticket in tickets))
        return tickets

    def handle(self, app, now, *events):
        state = SemaphoreState(self.id, self.fields)
        step = Step(now, Surroundings(self.ids, lambda run: None, bounds=DeclaredBounds(app)))
        for event in events or [Refill(self.id)]:
            state.handle(event, step)
        self.fields = {name: data for name, data in (self.fields | step.batch.puts[state.record]).items() if data}
        return [ticket for ticket, place in state.places.items() if place.held and place.free_at is None]


@pytest.mark.parametrize("name", ["api", ":agents"])
def test_concurrency_follows_the_declaration_both_ways(name):
    def app(places):
        return declaring(hr.Limit("api", concurrency=places)) if name == "api" else declaring(max_agents=places)

    line = Deploys(Semaphore("limit", name))
    tickets = line.ask(app(2), 5, 2)
    assert line.handle(app(3), 2) == tickets[:3]
    assert line.handle(app(1), 3, *(Release(line.id, ticket) for ticket in tickets[:2])) == [tickets[2]]
    assert line.handle(app(1), 4, Release(line.id, tickets[2])) == [tickets[3]]


def test_a_longer_span_applies_to_the_attempts_that_still_count():
    old, new = (declaring(hr.Limit("api", rate=1, per=per)) for per in (10, 100))
    line = Deploys(Semaphore("rate", "api"))
    first, second = line.ask(old, 2, 1, 10)
    line.handle(old, 2, Release(line.id, first))
    assert (line.handle(new, 101), line.handle(new, 102)) == ([], [second])


def test_a_long_line_goes_in_over_several_steps():
    old, new = (declaring(hr.Limit("api", concurrency=places)) for places in (1, 5000))
    line = Deploys(Semaphore("limit", "api"))
    line.ask(old, 1000, 1)
    assert [len(line.handle(new, now)) for now in (2, 3)] == [513, 1000]


def test_a_call_keeps_its_bound_if_nothing_replaces_it():
    bounds = DeclaredBounds(declaring(hr.Limit("api", concurrency=5), hr.Limit("api", concurrency=9)))
    assert [in_force(Bound(n), bounds(Semaphore("limit", "api").id)).capacity for n in (5, 9, 20)] == [5, 9, 5]
    for other in (Semaphore("limit", "gone"), Semaphore("limit", "api", "key"), Semaphore("rate", "api")):
        assert in_force(Bound(2), bounds(other.id)) == Bound(2)


def test_a_refused_replan_names_the_limit_and_its_advice_works():
    app = declaring(hr.Limit("api", rate=1, per=3600))
    engine = Engine(app)
    _, run = (engine.start(app.actions["call0"], n) for n in range(2))
    with pytest.raises(hr.HeadraceError, match="line of the limit 'api'"):
        run.retry(replan=True)
    run.pause()
    engine.advance(3601)
    run.retry(replan=True)
    run.resume()
    assert run.result() == 1
