"""A flow's call of an actor."""

import dramatiq
import pytest
from dramatiq.brokers.stub import StubBroker

import headrace as hr
from headrace.runs.why import explain
from headrace.starts.json_arguments import declared_flow
from headrace.testing import Engine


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


def test_a_flow_is_refused_if_it_gives_an_actor_an_argument_that_it_lacks(app, broker):
    @dramatiq.actor
    def greet(name, supplied_by_middleware): ...

    @app.flow
    def greeting(args: list[str], kwargs: dict[str, str]) -> None:
        return greet(*args, **kwargs)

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
