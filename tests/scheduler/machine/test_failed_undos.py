"""An undo that fails in a race or beside an async body ends the run, and retries take the run on from there."""

import pytest

import headrace as hr


@pytest.fixture
def sticky(app, virtual):
    """Its undo fails until the log says "mended"."""
    sticky = app.action(lambda: virtual.log.append("sticky"), name="sticky", tier="compensable")

    @sticky.undo
    def unstick(result):
        assert "mended" in virtual.log
        virtual.log.append("undo sticky")

    return sticky


@pytest.fixture
def race(sticky):
    """The arm that calls `sticky` loses after a second."""
    return lambda: hr.first(lambda: [sticky(), hr.wait_for("never")], lambda: hr.sleep(1))


def mend(stage, run):
    assert stage.failure(run).code == "undo_failed"
    stage.log.append("mended")
    run.retry()


def test_a_handler_that_is_an_async_flow_runs_after_the_retry(app, virtual, sticky):
    broken = virtual.step("broken", fails=1)

    @app.flow
    async def handler():
        return "handled"

    run = virtual.start(app.flow(lambda: hr.catch(lambda: broken(sticky()), lambda _: handler()), name="saga"))
    mend(virtual, run)
    assert run.result() == "handled"


def test_an_async_body_that_was_cut_short_is_rewound_by_the_next_retry(app, virtual, race):
    @app.flow
    async def beside():
        await hr.sleep(5)
        return "slept"

    run = virtual.start(app.flow(lambda: [beside(), race()], name="both"))
    mend(virtual, run)
    assert virtual.failure(run).code == "undo_failed"
    assert virtual.log == ["sticky", "mended", "undo sticky"]
    run.retry()
    assert run.result() == ["slept", None]


def test_a_later_winner_does_not_hide_it(app, virtual, race):
    then = virtual.step("then")
    run = virtual.start(app.flow(lambda: then(hr.first(race, lambda: hr.sleep(2))), name="nested", keep_going=True))
    mend(virtual, run)
    assert run.result() == "then"
    assert virtual.log == ["sticky", "mended", "undo sticky", "then"]


def test_a_retry_ends_the_races_inside_an_arm_that_has_lost(app, virtual, race):
    def middle():
        return hr.first(race, lambda: hr.wait_for("nor this"))

    run = virtual.start(app.flow(lambda: hr.first(middle, lambda: hr.sleep(2)), name="nested", keep_going=True))
    virtual.client.advance(3)
    assert run.signal("nor this", None) == "closed"
    mend(virtual, run)
    assert run.result() is None
    assert {node.state for node in run.nodes()} <= {"succeeded", "skipped", "cancelled", "undone"}


def test_a_rewind_gets_past_one_in_an_arm_that_has_lost(app, virtual, race):
    @app.flow
    async def nested():
        return await hr.value(hr.first(race, lambda: hr.sleep(2)))

    @app.flow(keep_going=True)
    def outer():
        return nested()

    run = virtual.start(outer)
    mend(virtual, run)
    assert virtual.failure(run).code == "undo_failed"
    run.retry()
    assert run.result() is None
    assert virtual.log.count("sticky") == virtual.log.count("undo sticky")


def test_a_retry_goes_on_with_the_undo_of_a_child_that_has_lost(app, virtual, sticky):
    child = app.flow(lambda: [sticky(), hr.wait_for("never")], name="child")
    then = virtual.step("then")
    run = virtual.start(app.flow(lambda: then(hr.first(lambda: hr.sleep(1), child.child)), name="parent"))
    assert virtual.failure(run).code == "undo_failed"
    run.retry()
    mend(virtual, run)
    assert run.result() == "then"
    assert virtual.log == ["sticky", "mended", "undo sticky", "then"]
