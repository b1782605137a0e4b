"""The form that starts a flow, and "Run again"."""

from tests.support.dashboard import Page


def started(client, response):
    assert response.status_code == 303, response.text
    return client.get(response.next_request.url.params["id"])


def test_a_form_that_is_sent_twice_starts_one_run(client, http):
    form = Page(http.get("/start", params={"flow": "say"})).hidden() | {"value.0": "hello"}
    first, second = (started(client, http.post("/start", params={"flow": "say"}, data=form)) for _ in range(2))
    assert (first.id, first.result(20)) == (second.id, "hello")


def test_running_again_keeps_the_options_that_say_how_it_runs(client, http):
    options = {"priority": 2, "tags": ("web",), "tenant": "acme", "weight": 3, "queue": "bulk", "deadline": 600}
    run = client.with_options(**options).start("say", "hello")
    run.result(20)
    again = started(client, http.post("/start/again", params={"id": run.id}))
    (origin,) = client.connection.runs.origins([again.id])
    assert again.id != run.id
    assert {name: getattr(origin, name) for name in options} == options
    assert again.result(20) == "hello"
