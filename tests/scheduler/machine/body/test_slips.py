"""Mistakes that plain asyncio lets pass, and habits that must work."""

import asyncio
import errno

import pytest

import headrace as hr


@pytest.mark.parametrize("noticed", ["never", "callback", "await", "exception", "wait"])
def test_a_task_that_failed_unnoticed_fails_the_run(app, stage, noticed):
    charge, ship = stage.step("charge", fails=1), stage.step("ship")

    @app.flow
    async def order():
        task = asyncio.create_task(charge())
        if noticed == "callback":
            task.add_done_callback(set().discard)
        await asyncio.sleep(0.01)
        while not task.done():
            await asyncio.sleep(0.01)
        await ship()
        if noticed == "await":
            with pytest.raises(hr.NodeFailed):
                await task
        elif noticed == "exception":
            task.exception()
        elif noticed == "wait":
            await asyncio.wait([task])
        return "shipped"

    run = stage.start(order)
    if noticed in ("never", "callback"):
        assert stage.failure(run).node == "root.charge"
        run.retry()
    assert run.result(20) == "shipped"


def test_a_generator_that_is_left_early_cleans_up(app, stage):
    fetch, close = stage.step("fetch"), stage.step("close")

    async def pages():
        try:
            while True:
                yield await fetch()
        finally:
            await close()

    @app.flow
    async def flow():
        async for _ in pages():
            break
        return "found"

    assert (stage.execute(flow), stage.log) == ("found", ["fetch", "close"])


def test_an_os_error_keeps_its_fields(app, stage):
    @app.action
    def read():
        raise PermissionError(errno.EACCES, "Denied", "a.txt")

    @app.flow
    async def flow():
        try:
            await read()
        except OSError as error:
            return [error.errno, error.strerror, error.filename]

    assert stage.execute(flow) == [errno.EACCES, "Denied", "a.txt"]


@pytest.mark.parametrize("slip", ["for item in await", "put `lambda`", "Make it an action"])
def test_a_refusal_names_the_one_fix(app, stage, slip):
    fetch = stage.step("fetch")

    @app.flow
    async def flow():
        if slip == "for item in await":
            return [item async for item in fetch()]
        return await (hr.first(fetch(), fetch()) if slip == "put `lambda`" else hr.once(asyncio.sleep))

    message = stage.failure(stage.start(flow)).message
    assert slip in message
    assert "await it first" not in message


@pytest.mark.parametrize("ending", ["fails", "cancelled"])
def test_a_child_is_undone_before_its_parent_cleans_up_for_good(app, virtual, ending):
    done = []

    @app.action(tier="compensable")
    def reserve():
        done.append("reserve")

    @reserve.undo
    def release(_):
        done.append("release")

    @app.action(tier="irreversible")
    def email():
        done.append("email")

    @app.flow
    async def order():
        await reserve()
        await hr.wait_for("paid", timeout=0.01 if ending == "fails" else None)

    @app.flow
    async def shop():
        try:
            await order.child()
        finally:
            await email()

    run = virtual.start(shop)
    if ending == "cancelled":
        run.cancel()
    with pytest.raises((hr.RunFailed, hr.RunCancelled)):
        run.result(20)
    assert done == ["reserve", "release", "email"]


def test_a_planned_flow_that_an_async_one_calls_is_still_watched(app, virtual):
    step = virtual.step("step")

    @app.flow
    def planned():
        try:
            return step()
        except ValueError:
            return "never"

    @app.flow
    async def flow():
        return await planned()

    assert virtual.failure(virtual.start(flow)).code == "try_around_call"
