import pytest

import headrace as hr
from tests.support.stage import states


@pytest.mark.parametrize("errors", [(), KeyError, LookupError, (OSError, "action_failed")], ids=repr)
def test_catch_matches_by_class_by_base_class_and_by_code(app, stage, errors):
    broken = stage.step("broken", fails=1, error=KeyError)

    @app.flow
    def guarded():
        return hr.catch(broken, lambda failure: [failure.type, failure.code, failure.node], errors=errors)

    assert stage.execute(guarded) == ["KeyError", "action_failed", "root.catch.try.broken"]


def test_a_body_that_succeeds_skips_its_handler(app, stage):
    fine, handler = stage.step("fine"), stage.step("handler")

    @app.flow
    def guarded():
        return hr.catch(fine, handler)

    assert (stage.execute(guarded), stage.log) == ("fine", ["fine"])


def test_a_failure_goes_to_the_nearest_catch_that_matches_and_a_handlers_goes_further(app, stage):
    first, second = stage.step("first", fails=1, error=KeyError), stage.step("second", fails=1, error=OSError)

    @app.flow
    def nested():
        def middle():
            return hr.catch(lambda: hr.catch(first, lambda _: "wrong", errors=OSError), second, errors=KeyError)

        return hr.catch(middle, lambda failure: failure.type)

    assert stage.execute(nested) == "OSError"


def test_catch_guards_only_the_calls_made_inside_it(app, stage):
    outside, inside = stage.step("outside", fails=1), stage.step("inside")

    @app.flow
    def guarded():
        value = outside()
        return hr.catch(lambda: inside(value), lambda _: "caught")

    run = stage.start(guarded)
    assert stage.failure(run).node == "root.outside"
    assert states(run)["catch.try.inside"] == "skipped"


def test_after_a_failure_waits_close_running_attempts_are_recorded_and_nothing_new_starts(app, stage):
    after, handler, outside = stage.step("after"), stage.step("handler"), stage.step("outside")

    @app.action
    def slow(token: str):
        stage.client.fail(token, OSError("down"))
        stage.log.append("slow ended")

    @app.flow
    def draining():
        def body():
            return [after(slow(hr.token("doom"))), hr.wait_for("doom"), hr.wait_for("other"), hr.sleep(1000)]

        return outside(hr.catch(body, handler))

    run = stage.start(draining)
    run.result(20)
    assert stage.log == ["slow ended", "handler", "outside"]
    inside = [states(run)[f"catch.try.{name}"] for name in ("slow", "after", "doom", "other", "sleep")]
    assert inside == ["succeeded", "skipped", "failed", "cancelled", "cancelled"]


@pytest.mark.parametrize("keep_going", [False, True])
def test_keep_going_lets_unrelated_work_go_on(app, virtual, keep_going):
    broken, dependent, unrelated = virtual.step("broken", fails=1), virtual.step("dependent"), virtual.step("unrelated")

    @app.flow(keep_going=keep_going)
    def build():
        return [dependent(broken()), unrelated(hr.sleep(1))]

    assert virtual.failure(virtual.start(build)).node == "root.broken"
    assert virtual.log == ["broken", "unrelated"][: 1 + keep_going]


def test_a_catch_that_one_failure_has_passed_through_takes_no_other(app, stage):
    caught, uncaught = stage.step("caught", fails=1, error=KeyError), stage.step("uncaught", fails=1)
    inner, outer = stage.step("inner"), stage.step("outer")

    @app.flow(keep_going=True)
    def nested():
        return hr.catch(lambda: hr.catch(lambda: [caught(), uncaught()], inner, errors=KeyError), outer)

    assert stage.execute(nested) == "outer"
    assert "inner" not in stage.log


def test_the_first_failure_stays_the_runs_failure(app, virtual):
    held, second, first = (
        virtual.step("held", tier="compensable"),
        virtual.step("b", fails=1),
        virtual.step("a", fails=1),
    )

    @app.flow(keep_going=True)
    def both():
        return [held(), second(), first.options(priority=1)()]

    assert virtual.failure(virtual.start(both)).node == "root.a"


def test_a_failed_writer_stops_the_readers_of_its_file_even_behind_a_later_writer(app, stage):
    @app.action
    def write(paths: list[str], broken: bool = False):
        assert not broken
        for path in paths:
            (hr.context().workspace / path).write_text("x")

    read = stage.step("read")

    @app.flow(keep_going=True)
    def build():
        return [
            write.options(id="first", writes=["a"])(["a"], broken=True),
            write.options(id="second", writes=["a", "b"])(["a", "b"]),
            read.options(id="of_a", reads=["a"])(),
            read.options(id="of_b", reads=["b"])(),
        ]

    run = stage.start(build)
    stage.failure(run)
    assert states(run) == {"first": "failed", "second": "succeeded", "of_a": "skipped", "of_b": "succeeded"}
