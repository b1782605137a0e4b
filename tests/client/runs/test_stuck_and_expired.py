"""What a caller learns of a run whose code, or whose result, is gone."""

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.codes.logged import logged_codes
from tests.support.logs import captured_logs
from tests.support.waiting import eventually


def test_a_drifted_run_says_so_in_its_status_and_in_the_log(shop):
    functions = [str.upper]
    flow = shop.app.flow(name="shout")(lambda: hr.apply(functions[-1], hr.wait_for("word", str)))
    with captured_logs() as logs, Engine(shop.app, forgetful=True):
        run = flow.start()
        functions.append(lambda word: word + "!")
        run.signal("word", "a")
        assert [wait.reason for wait in run.status().waiting] == logged_codes(logs) == ["plan_drift"]


def test_a_result_that_was_dropped_for_room_has_expired_and_is_not_computed_again(app_name, redis_url):
    app, calls = hr.App(app_name, store_bytes=1), []
    charge = app.action(name="charge", tier="irreversible")(lambda: calls.append(1))
    with app.serve(redis_url) as client:
        run = charge.with_options(run_id="order-1").start()
        eventually(lambda: (head := client.connection.runs.load(run.id).header) and head.expired, 60)
    with app.connect(redis_url) as client, pytest.raises(hr.HeadraceError, match="run_expired"):
        client.with_options(run_id="order-1").execute(charge)
    assert calls == [1]
