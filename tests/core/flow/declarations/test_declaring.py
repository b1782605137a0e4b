import asyncio

import pytest

import headrace as hr
from tests.support.bodies import refused


def work(x: int) -> int:
    return x


def generator():
    yield 1


@pytest.fixture
def app():
    return hr.App("declaring")


@pytest.mark.parametrize(
    ("declare", "fix"),
    [
        (lambda app: app.flow(work, max_rounds=0), "`max_rounds` is 0, but must be a whole number"),
        (lambda app: app.flow(work, max_rounds=True), "`max_rounds`"),
        (lambda app: app.flow(work, deadline=-1), "`deadline`"),
        (lambda app: app.flow(work, placement="a/b"), "`placement`"),
        (lambda app: app.flow("name"), "a function"),
        (lambda app: app.flow(generator), "`def`"),
        (lambda app: app.action(work, retries=3), "no option `retries`"),
        (lambda app: app.action(work, retry=3), "hr.Retry(attempts=3)"),
        (lambda app: app.action(work, tier="pure"), "'sealed'"),
        (lambda app: app.action(work, timeout=float("nan")), "`timeout`"),
        (lambda app: app.action(work, cache=60), "hr.Cache"),
        (lambda app: app.action(work, limit=3), "hr.Limit"),
        (lambda app: app.action(work, limit=[hr.Limit("l", rate=2), hr.Limit("l", rate=9, per=60)]), "different names"),
        (lambda app: app.action(work, limit=[hr.Limit("l", 9), hr.Limit("l", 1, key=str)]), "different names"),
        (lambda app: app.action(work, capabilities=3), "`capabilities`"),
        (lambda app: app.action(work, name="two\nlines"), "printable"),
        (lambda app: app.action(work, idempotency_key="key"), "a function"),
        (lambda app: app.action(work, tier="irreversible", writes="a", conflict="lane"), "'serialize'"),
        (lambda app: app.action(work).undo(work), "'compensable'"),
        (lambda app: app.action(work, tier="compensable").undo(work), "(result, x)"),
        (lambda app: app.declare(work).implement(lambda y: y), "['x']"),
        (lambda app: app.queue("q").worker(concurrency=0), "`concurrency`"),
        (lambda app: app.schedule("s", app.flow(work), cron="often"), "cron"),
        (lambda app: hr.App("a b"), "letters"),
        (lambda app: hr.Retry(attempts=0), "`attempts`"),
        (lambda app: hr.Retry(initial=-1), "`initial`"),
        (lambda app: hr.Retry(factor=0.5), "`factor`"),
        (lambda app: hr.Retry(max_delay=float("inf")), "`max_delay`"),
        (lambda app: hr.Retry(jitter=2), "`jitter`"),
        (lambda app: hr.Retry(on=ValueError()), "an exception class"),
        (lambda app: hr.Cache(scope="world"), "'app'"),
        (lambda app: hr.Limit("l"), "`rate`"),
        (lambda app: app.flow(lambda: hr.poll(work, every=-1), name="f").plan(), "`every`"),
        (lambda app: app.flow(lambda: hr.poll(work, attempts=0), name="f").plan(), "`attempts`"),
        (lambda app: app.flow(lambda: hr.poll(work, backoff="exponential"), name="f").plan(), "1,000 years"),
    ],
)
def test_an_option_out_of_range_is_named(app, declare, fix):
    with refused("invalid_declaration", fix, "lambda app"):
        declare(app)


def test_a_decorator_is_refused_at_its_own_line(app):
    with refused("invalid_declaration", "`tier`", "@app.action"):

        @app.action(tier="pure")
        def step(): ...


def test_one_name_has_one_declaration_and_one_implementation(app):
    action = app.action(work)
    with refused("duplicate_implementation", "`name=`", "app.flow"):
        app.flow(work)
    with refused("duplicate_implementation", "engine.override", "action.implement"):
        action.implement(work)
    assert hr.App("declaring").action(work)(1) == 1


def test_an_irreversible_action_retries_only_with_a_key(app):
    code = "irreversible_retry_requires_idempotency_key"
    with refused(code, "Declare `idempotency_key`", "app.action"):
        app.action(work, tier="irreversible", retry=hr.Retry())
    action = app.action(work, tier="irreversible")
    with refused(code, "Declare `idempotency_key`", "action.options"):
        action.options(retry=hr.Retry(on=(hr.NoEffect, OSError)))
    assert app.action(work, name="keyed", tier="irreversible", retry=hr.Retry(), idempotency_key=True).retry


@pytest.mark.parametrize("tier", ["compensable", "irreversible"])
def test_only_sealed_actions_are_cached(app, tier):
    with refused("non_content_material", "Remove `cache`", "app.action"):
        app.action(work, tier=tier, cache=True)


@pytest.mark.parametrize("level", [True, 1.0, "high", 2**53, -(2**53)])
def test_a_priority_is_a_safe_integer(app, level):
    with refused("invalid_priority", "higher runs first", "app.action"):
        app.action(work, priority=level)


def test_outside_a_body_an_action_is_its_function(app):
    action = app.declare(work)
    with pytest.raises(hr.HeadraceError, match=r"@work.implement.*\[unresolved_action\]"):
        action(1)
    action.implement(lambda x: x + 1)
    assert (action(1), action.fn(1), action.__name__) == (2, 2, "work")


def test_flows_and_their_words_work_only_in_a_body(app):
    for call in (lambda: app.flow(work)(1), lambda: hr.sleep(1), lambda: hr.apply(len, [])):
        with pytest.raises(hr.HeadraceError, match=r"client.execute.*\[outside_flow\]"):
            call()


@pytest.mark.parametrize("habit", ["delay", "apply_async", "enqueue", "send", "send_with_options"])
@pytest.mark.parametrize("kind", ["action", "flow"])
def test_the_habits_of_task_queues_point_to_a_client(app, kind, habit):
    with pytest.raises(AttributeError, match=r"client\.start\(work, \.\.\.\)"):
        getattr(getattr(app, kind)(work), habit)(1)


def test_acall_awaits_an_action_of_either_kind(app):
    @app.action
    async def double(x: int) -> int:
        return 2 * x

    assert asyncio.run(double.acall(2)) == 4
    assert asyncio.run(app.action(work).acall(x=2)) == work(2)
