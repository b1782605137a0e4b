"""A guard that is added after its change was deployed serves the runs from before the change and from after it."""

import pytest

import headrace as hr


@pytest.fixture
def version():
    return [1]


@pytest.fixture
def changed(version):
    """Version 2 has the change, and later ones guard it."""
    return lambda name: version[0] == 2 or (version[0] > 2 and hr.patched(name))


@pytest.fixture
def deploy(engine, version):
    def deploy(number):
        version[0] = number
        engine.restart()

    return deploy


@pytest.mark.parametrize("names", ["a", "aa", "abc"])
def test_runs_of_every_version_go_on(app, echo, engine, changed, deploy, names):
    @app.flow
    async def flow():
        seen = []
        for _ in range(3):
            seen.append(await echo("".join(name for name in names if changed(name))))
            await hr.wait_for("go")
        return seen

    runs = [engine.start(flow)]
    for number in (2, 3):
        deploy(number)
        runs.append(engine.start(flow))
    for run in runs * 3:
        engine.restart()
        run.signal("go")
    assert [run.result(1) for run in runs] == [["", names, names], [names] * 3, [names] * 3]
    assert len(engine.calls(echo)) == 9


def test_a_guard_may_be_read_long_before_it_matters(app, echo, engine, changed, deploy):
    @app.flow
    async def flow():
        early = changed("a")
        seen = [await echo(0), await echo(changed("a")), await echo(early)]
        await hr.wait_for("go")
        return seen

    old = engine.start(flow)
    deploy(2)
    new = engine.start(flow)
    deploy(3)
    for run in (old, new):
        run.signal("go")
    assert (old.result(1), new.result(1)) == ([0, False, False], [0, True, True])


def test_a_replan_cuts_at_the_difference_that_no_guard_explains(app, echo, engine, version, changed, deploy):
    pay = app.action(lambda value: "paid", name="pay", tier="irreversible")

    @app.flow
    async def flow():
        seen = [await pay(await echo(changed("a"))), await echo(version[0])]
        await hr.wait_for("go")
        return seen

    deploy(2)
    run = engine.start(flow)
    deploy(3)
    run.signal("go")
    assert "as root.echo#2" in " ".join(note for node in run.nodes() for note in node.notes)
    run.retry(replan=True)
    assert (run.result(1), len(engine.calls(pay))) == (["paid", 3], 1)


def test_the_tries_are_bounded(app, echo, engine, version, deploy):
    replays = []

    @app.flow
    async def flow():
        if version[0] > 1:
            replays.append(tuple(hr.patched(f"guard{number}") for number in range(30)))
        await echo(version[0])
        await hr.wait_for("go")

    run = engine.start(flow)
    deploy(2)
    run.signal("go")
    assert ([wait.reason for wait in run.status().waiting], len(set(replays))) == (["plan_drift"], 16)
