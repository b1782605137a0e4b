"""Actors get their real arguments, and neither pages nor an action's middleware show secrets."""

import dramatiq
import pytest

import headrace as hr
from tests.client.dramatiq.serving import WAIT, run_of
from tests.support.dashboard import Page, dashboard
from tests.support.waiting import eventually


@pytest.mark.parametrize("name", ["plain", "awaiting"])
def test_middleware_sees_an_actions_queue_and_masked_arguments(app, broker, redis_url, name):
    seen = []

    class Spy(dramatiq.Middleware):
        def before_process_message(self, broker, message):
            seen.append((broker, message.queue_name, message.actor_name, message.asdict()["kwargs"]))

    @app.action(queue="reports")
    def plain(n: int, text: str) -> None:
        raise ValueError

    @app.action(queue="reports")
    async def awaiting(n: int, text: str) -> None:
        raise ValueError

    @app.flow
    def report(password: str) -> None:
        return app.actions[name](1, f"with {password}")

    broker.add_middleware(Spy())
    with app.serve(redis_url) as client, pytest.raises(hr.RunFailed, match="ValueError"):
        client.execute(report, "hunter2-hunter2")
    assert seen == [(broker, "reports", name, {"n": 1, "text": "with ***"})]


def test_the_dashboard_shows_a_dead_letter_without_its_secret_and_retries_it(app, broker, redis_url):
    tries = []

    @dramatiq.actor(max_retries=0)
    def sign_in(user, password):
        tries.append(password)
        if len(tries) == 1:
            raise ValueError(f"{password} is wrong")

    with app.serve(redis_url) as client, dashboard(client) as http:
        run = run_of(client, sign_in.send("ada", "hunter2-hunter2"))
        broker.join("default", timeout=WAIT)
        for path in ("/", "/run", "/api/run"):
            response = http.get(path, params={} if path == "/" else {"id": run.id})
            assert "sign_in" in Page(response).text
            assert "hunter2" not in response.text
            assert "Run again" not in response.text
        assert " is wrong" in response.text
        assert http.post("/api/run/retry", params={"id": run.id}).json() == {"verdict": "accepted"}
        broker.join("default", timeout=WAIT)
    assert tries == ["hunter2-hunter2"] * 2


def test_a_sender_without_the_actor_gives_away_no_positional_secret(app, broker, redis_url):
    @dramatiq.actor(max_retries=0)
    def sign_in(user, password, site):
        raise ValueError(f"{password} is wrong")

    with app.serve(redis_url) as client, dashboard(client) as http:
        del broker.actors["sign_in"]
        client.pause_queue("default")
        run = run_of(client, broker.enqueue(sign_in.message("ada", "hunter2-hunter2", site="intranet")))
        broker.actors["sign_in"] = sign_in
        client.resume_queue("default")
        broker.join("default", timeout=WAIT)
        shown = http.get("/api/run", params={"id": run.id}).text
        assert (client.runs(text="hunter2"), len(client.runs(text="intranet"))) == ([], 1)
    assert (" is wrong" in shown, "hunter2" in shown) == (True, False)


def test_a_callback_gets_the_real_message_and_shows_none_of_its_secrets(app, broker, redis_url):
    told = []

    @dramatiq.actor(max_retries=0)
    def sign_in(user, password):
        raise ValueError(f"{password} is wrong")

    @dramatiq.actor
    def alert(message, error):
        told.append(message["args"])

    with app.serve(redis_url) as client, dashboard(client) as http:
        first = sign_in.message_with_options(args=("ada", "hunter2-first"), on_failure=alert)
        (first | sign_in.message("grace", "hunter2-next")).run()
        eventually(lambda: told)
        (run,) = client.runs("alert", text="grace")
        assert client.runs(text="hunter2") == []
        shown = http.get("/api/run", params={"id": run.id}).text
    assert ("ada" in shown, "hunter2" in shown) == (True, False)
    assert told == [["ada", "hunter2-first"]]


def test_the_line_that_dramatiq_logs_for_a_failure_shows_no_secret(broker, serve, caplog):
    @dramatiq.actor(max_retries=0)
    def sign_in(user, password):
        raise ValueError(f"{password} is wrong")

    serve()
    sign_in.send("ada", secret := "-".join(["hunter2"] * 2))
    broker.join("default", timeout=WAIT)
    assert "Failed to process message sign_in('ada', '***')" in caplog.text
    assert secret not in caplog.text
