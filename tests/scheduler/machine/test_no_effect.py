"""`raise hr.NoEffect`, the only way to another attempt for an irreversible action without a key."""

import asyncio

import pytest

import headrace as hr
from headrace.runs.repeated_effects import warning


class BadAddress(hr.NoEffect):
    pass


def raising(stage, *errors, **options):
    """An irreversible action that logs the time of each attempt, and raises each of `errors` in turn."""

    @stage.app.action(tier="irreversible", **options)
    def send() -> str:
        stage.log.append(stage.now())
        if len(stage.log) <= len(errors):
            raise errors[len(stage.log) - 1]
        return "sent"

    return send


def test_it_waits_as_the_policy_or_the_exception_says(virtual):
    retry = hr.Retry(attempts=4, initial=1, on=hr.NoEffect)
    send = raising(
        virtual, hr.NoEffect(retry_after="1, 1"), hr.NoEffect("busy", retry_after="7"), BadAddress(), retry=retry
    )
    assert virtual.execute(send) == "sent"
    assert [round(time - virtual.log[0]) for time in virtual.log] == [0, 1, 8, 12]


@pytest.mark.parametrize(
    ("errors", "retry", "code", "attempts"),
    [
        ([hr.NoEffect()] * 9, None, "no_effect", 3),
        ([BadAddress()], hr.Retry(on=hr.NoEffect, never=BadAddress), "no_effect", 1),
        ([hr.NoEffect(), OSError()], hr.Retry(on=hr.NoEffect), "action_failed", 2),
        ([hr.HeadraceError("no_effect", "passed on from another run")], None, "action_failed", 1),
        ([ExceptionGroup("of two sends", [hr.NoEffect()])], hr.Retry(on=hr.NoEffect), "action_failed", 1),
    ],
)
def test_only_its_own_word_gets_another_attempt_and_spares_the_warning(virtual, errors, retry, code, attempts):
    run = virtual.start(raising(virtual, *errors, retry=retry))
    assert (virtual.failure(run).code, len(virtual.log)) == (code, attempts)
    assert bool(warning(virtual.client.connection, [run.id])) == (code != "no_effect")


def test_a_block_makes_its_errors_harmless():
    def raised(error, *classes):
        with pytest.raises(BaseException) as caught, hr.no_effect(*classes):  # noqa: PT011
            raise error
        return caught.value

    made = raised(error := ConnectionError("refused"), KeyError, OSError)
    assert (type(made), str(made), made.__cause__) == (hr.NoEffect, "ConnectionError: refused", error)
    assert raised(hr.RetryAfter(7)).retry_after == 7
    for error, classes in ((ValueError(), [OSError]), (BadAddress(), []), (KeyboardInterrupt(), [])):
        assert raised(error, *classes) is error
    with pytest.raises(hr.HeadraceError, match="a subclass of Exception"):
        hr.no_effect("timeout")


def test_a_block_covers_an_error_that_has_no_text():
    class Mute(OSError):
        def __str__(self):
            return self.reason

    with pytest.raises(hr.NoEffect, match="Mute"), hr.no_effect():
        raise Mute


def test_it_is_not_believed_after_the_timeout(app, virtual):
    @app.action(tier="irreversible", timeout=1)
    def send() -> None:
        virtual.take(2)
        raise hr.NoEffect

    run = virtual.start(send)
    assert (virtual.failure(run).code, run.nodes()[0].attempts) == ("outcome_unknown", 1)


def test_a_flow_can_catch_it_and_what_came_before_is_undone(app, virtual):
    reserve = app.action(lambda: "held", name="reserve", tier="compensable")
    reserve.undo(lambda held: virtual.log.append("released"))
    send = raising(virtual, BadAddress("no such user"), retry=hr.Retry(attempts=1, on=hr.NoEffect))

    @app.flow
    async def order():
        await reserve()
        try:
            await send()
        except hr.NoEffect as error:
            raise ValueError(str(error)) from None

    assert (virtual.failure(virtual.start(order)).message, virtual.log[1:]) == ("no such user", ["released"])


@pytest.mark.parametrize(("errors", "heard"), [([BadAddress], "TimeoutError"), ([OSError, BadAddress], "BadAddress")])
def test_with_a_key_it_says_nothing_of_an_earlier_attempt(app, virtual, errors, heard):
    @app.action(tier="irreversible", idempotency_key=lambda: "k", retry=hr.Retry(initial=0.1, never=BadAddress))
    def send() -> None:
        if (error := errors[hr.context().attempt - 1]) is BadAddress:
            virtual.take(10)
        raise error

    @app.flow
    async def order() -> str:
        try:
            async with asyncio.timeout(5):
                await send()
        except (TimeoutError, BadAddress) as error:
            return type(error).__name__

    assert virtual.execute(order) == heard
