"""A flow's call of an actor."""

import asyncio
from functools import partial
from itertools import product

import dramatiq
import pytest
from dramatiq.asyncio import get_event_loop_thread
from dramatiq.brokers.stub import StubBroker
from dramatiq.middleware import AsyncIO, TimeLimitExceeded

import headrace as hr
from headrace.cli.progress.report import View
from headrace.cli.target import Target
from headrace.runs.why import explain
from headrace.starts.json_arguments import declared_flow
from headrace.testing import Engine
from tests.client.dramatiq.serving import run_of


def test_a_flow_calls_actors(app, broker, serve, caplog):
    tries = []

    @dramatiq.actor(min_backoff=1, queue_name="sums")
    def add(a: int, /, *more, scale=1):
        tries.append(a)
        if len(tries) == 1:
            raise ValueError
        return (a + sum(more)) * scale

    @app.flow
    def total(n: int) -> int:
        return add(add(n, 1, 2), scale=10)

    @app.flow
    def sending() -> None:
        add.send(1)

    client = serve()
    run = client.start(total, 4)
    assert run.result() == 70
    assert "actors are never cached" in explain(client.connection, run.id, run.nodes()[0].id)[0]
    assert add(1, 2) == 3
    assert "discarded" not in caplog.text
    with pytest.raises(hr.RunFailed, match="Call the actor instead"):
        client.execute(sending)


def test_a_flow_is_refused_if_its_arguments_do_not_fit_an_actor(app, broker):
    @dramatiq.actor
    def greet(name, supplied_by_middleware): ...

    @app.flow
    def greeting(args: list[str], kwargs: dict[str, str]) -> None:
        return greet(*args, **kwargs)

    class Supplier(dramatiq.Middleware): ...

    assert greeting.plan(["ada"], {"supplied_by_middleware": "hello"}).digest
    with pytest.raises(hr.HeadraceError, match=r"actor greet .*missing .*supplied_by_middleware"):
        greeting.plan(["ada"], {})
    broker.add_middleware(Supplier())
    assert greeting.plan(["ada"], {}).digest
    for args, kwargs, problem in (["a", "b", "c"], {}, "too many"), ([], {"nmae": "ada"}, "nmae"):
        with pytest.raises(hr.HeadraceError, match=f"actor greet .*{problem}"):
            greeting.plan(args, kwargs)


def test_starting_an_actor_says_to_send_to_it(app, broker):
    actor = dramatiq.actor(lambda: None, actor_name="greet")
    with Engine(app) as engine:
        for start in (lambda: engine.start(actor), lambda: declared_flow(app, "greet")):
            with pytest.raises(hr.HeadraceError, match=r"Use `greet\.send"):
                start()


@pytest.mark.parametrize("is_async", [False, True])
def test_the_engine_overrides_an_actor_and_lists_its_calls(app, broker, is_async):
    @dramatiq.actor(max_retries=1)
    def price(item, count=1):
        return count

    @app.flow
    def basket() -> int:
        return price("tea", count=2)

    answers = [KeyError(), 50, 60]

    def fake(item, count=1):
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    async def async_fake(*args, **kwargs):
        return fake(*args, **kwargs)

    with Engine(app) as engine:
        with engine.override(price, async_fake if is_async else fake):
            assert engine.execute(basket) == 50
            assert engine.get(price.send("cake").options["headrace_run_id"]).result() == 60
            assert price("jam") == 1
        assert engine.execute(basket) == 2
        tea = {"item": "tea", "count": 2}
        assert engine.calls(price) == engine.calls("price") == [tea, tea, {"item": "cake"}, tea]


def test_the_engine_takes_a_class_based_actor_but_not_another_brokers(app, broker):
    class Greet(dramatiq.GenericActor):
        def perform(self, name):
            raise NotImplementedError

    greeted, stranger = [], dramatiq.actor(lambda: None, actor_name="Greet", broker=StubBroker())
    with Engine(app) as engine, engine.override(Greet, greeted.append):
        Greet.send("ada")
        assert (greeted, engine.calls(Greet)) == (["ada"], [{"name": "ada"}])
        with pytest.raises(hr.HeadraceError, match="not an action or an actor"):
            engine.calls(stranger)


@pytest.mark.parametrize("in_loop", [False, True])
def test_the_engine_runs_async_actors(app, broker, in_loop):
    broker.add_middleware(AsyncIO())

    @dramatiq.actor(max_retries=1)
    async def count_down(n):
        await asyncio.sleep(0)
        if hr.context().attempt == 1:
            raise KeyError
        if n:
            count_down.send(n - 1)
        return n

    flow = app.flow(name="counting")(lambda: count_down(1))

    def check():
        with Engine(app) as engine:
            assert engine.execute(flow) == 1
            broker.join("default")
            assert [call["n"] for call in engine.calls(count_down)] == [1, 1, 0, 0]

    async def async_check():
        check()

    asyncio.run(async_check()) if in_loop else check()
    assert get_event_loop_thread() is None


def test_without_its_middleware_an_async_actor_fails_in_the_engine_too(app, broker):
    @dramatiq.actor(max_retries=0)
    async def nothing(): ...

    with Engine(app) as engine, pytest.raises(hr.RunFailed, match="AsyncIO middleware"):
        run_of(engine, nothing.send()).result()


def test_calling_an_actors_options_says_what_to_write(app, broker):
    actor = dramatiq.actor(lambda: None, actor_name="greet", max_retries=2)
    flow = app.flow(name="greeting")(lambda: actor.options(id="x")())
    with pytest.raises(TypeError, match=r"write `actor\(...\)`.*@app.action"):
        flow.plan()
    assert actor.options == {"max_retries": 2}


def test_a_dead_letter_is_never_told_to_replan(app, broker):
    @dramatiq.actor(max_retries=0)
    def fail():
        raise KeyError

    action = app.action(name="failing")(lambda: 1 / 0)
    with Engine(app) as engine:
        dead, delayed = run_of(engine, fail.send()), run_of(engine, fail.send_with_options(delay=1000))
        advice = [View.of(engine.connection, run.id).way_on(Target()) for run in (dead, engine.start(action))]
        assert advice[0].startswith("To run it again")
        assert "replan" not in advice[0]
        assert "the action's options, add --replan" in advice[1]
        with pytest.raises(
            hr.HeadraceError, match=r"Only one that has failed can be retried. This one runs by itself at \d"
        ):
            delayed.retry()
        dead.retry(replan=True)  # as a bulk retry of several kinds of run may ask
        assert engine.calls(fail) == 2


def test_a_misspelt_name_may_be_an_actors(app, broker):
    dramatiq.actor(lambda: None, actor_name="add")
    with pytest.raises(hr.HeadraceError, match=r"no flow, action or actor called 'ad'. Did you mean 'add'"):
        declared_flow(app, "ad")


def declare_each_kind(ran):
    """Actors that aren't a plain function under Dramatiq's own class. Each doubles a number."""

    def double(n):
        ran.append(n)
        return 2 * n

    class Generic(dramatiq.GenericActor):
        def perform(self, n):
            return double(n)

    class OwnCall(dramatiq.GenericActor):
        def __call__(self, n):
            return double(n)

    class Doubling(dramatiq.Actor):
        def __call__(self, n):
            return self.fn() + double(n)

    custom = dramatiq.actor(lambda: 0, actor_name="custom", actor_class=Doubling)
    return [Generic, OwnCall, custom, dramatiq.actor(partial(double), actor_name="partial")]


@pytest.mark.parametrize("kind", range(4))
def test_a_call_of_any_kind_of_actor_is_a_node(app, broker, kind):
    actor = declare_each_kind(ran := [])[kind]

    @app.flow
    def planned() -> int:
        return actor(actor(1))

    @app.flow
    async def awaiting() -> int:
        return await actor(await actor(3))

    assert len(planned.plan().nodes) == 2
    assert awaiting.plan().nodes
    assert ran == []
    with Engine(app, forgetful=True) as engine:
        assert (engine.execute(planned), engine.execute(awaiting)) == (4, 12)
    assert ran == [1, 2, 3, 6]
    assert actor(5) == 10


def test_a_flow_is_refused_if_it_calls_another_brokers_actor(app, broker):
    ran, stub = [], StubBroker()

    class Generic(dramatiq.GenericActor):
        class Meta:
            broker = stub

        def perform(self):
            ran.append(1)

    actors = [Generic, dramatiq.actor(lambda: ran.append(1), actor_name="plain", broker=stub)]

    @app.flow
    def planned(n: int) -> None:
        return actors[n]()

    @app.flow
    async def awaiting(n: int) -> None:
        await actors[n]()

    with Engine(app) as engine:
        for flow, n in product((planned, awaiting), (0, 1)):
            with pytest.raises(hr.HeadraceError, match="belongs to a StubBroker"):
                engine.execute(flow, n)
    assert ran == []


@pytest.mark.parametrize("kind", ["message", "nested", "many", "pipeline", "group"])
def test_a_flow_is_refused_if_it_returns_work_that_nothing_would_run(app, broker, kind):
    add = dramatiq.actor(lambda a, b: a + b, actor_name="add")

    def work():
        message = add.message(1, 2)
        kinds = {"nested": {"sum": [message]}, "many": [message] * 100, "pipeline": message | message}
        return {**kinds, "message": message, "group": dramatiq.group([message])}[kind]

    async def awaiting():
        return work()

    flows = app.flow(work), app.flow(awaiting)
    with Engine(app) as engine:
        for flow in flows:
            with pytest.raises(hr.HeadraceError, match="call the actor"):
                engine.execute(flow)


def test_a_failure_without_text_reads_as_its_type(app, broker):
    @dramatiq.actor(max_retries=0)
    def spin():
        raise LookupError

    @app.flow
    async def catching() -> str:
        try:
            return await spin()
        except hr.NodeFailed as error:
            return str(error)

    with Engine(app) as engine:
        assert engine.execute(catching) == "LookupError"


def test_an_async_flow_catches_a_time_limit_by_its_class(app, broker):
    @dramatiq.actor(max_retries=0)
    def slow():
        raise TimeLimitExceeded

    @app.flow
    async def catching():
        try:
            await asyncio.gather(asyncio.ensure_future(slow()))
        except TimeLimitExceeded as error:
            return isinstance(error, hr.NodeFailed), "time_limit" in str(error)

    with Engine(app) as engine:
        assert engine.execute(catching) == (True, True)
