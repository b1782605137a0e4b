"""A flow's call of an actor."""

import dramatiq
import pytest

import headrace as hr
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
    assert client.execute(total, 4) == 70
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
