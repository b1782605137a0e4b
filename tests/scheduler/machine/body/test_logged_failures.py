"""What a body raises is an error in the log only if nothing handles it."""

from contextlib import suppress

import pytest

import headrace as hr
from headrace.testing import Engine


class Declined(Exception):
    pass


async def decline():
    raise Declined


async def nested():
    await hr.first(only=decline, never=lambda: hr.wait_for("never"))


async def suppressed():
    with suppress(Exception):
        await nested()


def caught(body, errors):
    return lambda: hr.catch(body, lambda _: None, errors=errors)


@pytest.mark.parametrize(
    ("body", "state"),
    [
        (caught(decline, Declined), "succeeded"),
        (caught(nested, Declined), "succeeded"),
        (suppressed, "succeeded"),
        (decline, "failed"),
        (nested, "failed"),
        (caught(decline, KeyError), "failed"),
    ],
)
@pytest.mark.parametrize("as_child", [False, True])
def test_only_an_unhandled_exception_is_logged_and_only_once(app, caplog, body, state, as_child):
    @app.flow
    async def flow():
        await body()

    @app.flow
    async def parent():
        await flow.child()

    with Engine(app) as engine:
        assert engine.start(parent if as_child else flow).status().state == state
    logged = [record.getMessage() for record in caplog.records if record.name == "headrace.failures"]
    assert ["Declined" in line for line in logged] == [True] * (state == "failed")


def test_an_exception_that_fails_a_planned_race_is_logged(app, caplog):
    failing = app.flow(decline)
    flow = app.flow(lambda: hr.first(only=lambda: failing(), never=lambda: hr.wait_for("never")), name="flow")
    with Engine(app) as engine:
        assert engine.start(flow).status().state == "failed"
    assert ["Declined" in record.getMessage() for record in caplog.records if record.name == "headrace.failures"] == [
        True
    ]
