import pytest

import headrace as hr
from tests.support.waiting import eventually


def test_a_wrong_value_is_refused_to_its_sender_even_with_no_scheduler_up(redis_url, app_name):
    app = hr.App(app_name)
    flow = app.flow(name="gated")(lambda: hr.wait_for("amount", int))
    with app.serve(redis_url) as client:
        run = client.start(flow)
        token = eventually(lambda: run.status().waiting)[0].token
    with app.connect(redis_url) as client:
        for send in (
            lambda value: client.complete(token, value),
            lambda value: client.get(run.id).signal("amount", value),
        ):
            with pytest.raises(hr.HeadraceError, match="invalid_signal"):
                send({"x": 1})
        assert client.complete(token, 5) == "queued"
    with app.serve(redis_url) as client:
        assert client.get(run.id).result(20) == 5


def test_a_run_whose_action_was_renamed_can_be_paused_and_replanned(redis_url, app_name):
    def version(action):
        app = hr.App(app_name)
        step = app.action(name=action)(lambda x: action)
        app.flow(name="gated")(lambda: step(hr.wait_for("go")))
        return app

    with version("old").serve(redis_url) as client:
        run = client.start("gated")
        eventually(lambda: run.status().waiting)
    with version("new").serve(redis_url) as client:
        run = client.get(run.id)
        run.signal("go")
        eventually(lambda: [wait.reason for wait in run.status().waiting] == ["action"])
        run.pause()
        eventually(lambda: run.nodes()[-1].state == "pending")
        run.retry(replan=True), run.resume()
        assert run.result(20) == "new"


def test_what_a_deploy_adds_can_be_started_while_an_old_scheduler_is_up(redis_url, app_name, monkeypatch):
    monkeypatch.setattr("headrace_scheduler.machine.nodes.DRIFT_SECONDS", 0.1)
    app = hr.App(app_name)
    plain = app.action(name="plain")(lambda: 1)
    unique = app.action(name="unique", unique=hr.Unique())(lambda: 4)
    batched = app.batch(name="batched")(lambda items: items)
    inbox = app.flow(name="inbox")(lambda: hr.receive("n"))
    with app.connect(redis_url) as client:
        with hr.App(app_name).serve(redis_url):
            runs = [client.start(plain), client.start(batched, 2), client.send("k", inbox, "n", 3)]
            runs += [client.start(unique), client.start(unique)]
            eventually(lambda: all([wait.reason for wait in run.status().waiting] == ["flow"] for run in runs))
        with app.serve(redis_url):
            assert client.results(runs, 20) == [1, 2, 3, 4, 4]
