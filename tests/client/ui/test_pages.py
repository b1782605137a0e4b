import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.dashboard import Page, Refund, dashboard, reached, shop
from tests.support.redis_server import RedisServer
from tests.support.waiting import eventually

MARKUP = "\"'><script>alert(1)</script><img src=x>{{7*7}}"


def show(http, run, **query):
    return Page(http.get("/run", params={"id": run.id, **query}))


def submit(http, run, verb, fields=None):
    return http.post(f"/run/{verb}", params={"id": run.id}, data=fields, follow_redirects=True)


@pytest.mark.parametrize("path", ["/", "/inbox", "/fleet", "/schedules", "/cache"])
def test_each_section_loads_only_its_own_files(http, path):
    page = Page(http.get(path).raise_for_status())
    files = [each["src"] for each in page.all("script") + page.all("img")] + [each["href"] for each in page.all("link")]
    assert all(file.startswith("/static/") and http.get(file).is_success for file in files)


def test_users_text_stays_text(site, http, app_name):
    marked = site.client.with_options(run_id=f"../{app_name}/?a=b&c#%2F é{MARKUP}", tags=[MARKUP])
    asking = reached(marked.start("confirm", MARKUP + "\u202e"), "waiting")
    site.broken.add(MARKUP)
    failed = reached(site.client.start("say", MARKUP), "failed")
    responses = [
        *(http.get(path, params={"tag": MARKUP}) for path in ("/", "/inbox")),
        *(http.get("/run", params={"id": id}) for id in (asking.id, failed.id, MARKUP)),
        http.get("/run/node", params={"id": failed.id, "node": "echo"}),
    ]
    for page in map(Page, responses):
        assert MARKUP in page.text.replace("\\'", "'")
        assert (len(page.all("script")), len(page.all("img"))) == (1, 1)
        assert "\u202e" not in page.text
    link = next(each["href"] for each in Page(responses[0]).all("a") if each["href"].startswith("/run?"))
    assert asking.id in Page(http.get(link)).text


def test_the_graph_shows_the_arm_that_was_not_taken(client, http):
    run = reached(client.start("confirm", "Sure?"), "waiting")
    page = show(http, run)
    assert [tile["class"] for tile in page.tiles()] == ["tile waiting", "tile pending", "tile pending"]
    submit(http, run, "answer", page.hidden() | {"value": "true"})
    assert run.result(20) == "yes"
    assert [tile["class"] for tile in show(http, run).tiles()] == ["tile succeeded", "tile succeeded", "tile skipped"]
    assert "too late" in Page(submit(http, run, "answer", page.hidden() | {"value": "false"})).text


@pytest.mark.parametrize(("flow", "tiles"), [("fan", 1), ("spread", 3)])
def test_a_wide_fan_folds_into_a_box_whose_nodes_are_paged(site, flow, tiles):
    site.client.execute(flow, 120)
    run = reached(site.client.start(flow, 120), "succeeded")
    page = show(site.http, run)
    assert (len(page.tiles()), page.tiles()[-1]["class"]) == (tiles, "tile cached")
    assert "120 cached" in page.text
    last = Page(site.http.get(page.tiles()[-1]["href"].partition("#")[0] + "&offset=100"))
    assert [row.get("class") for row in last.all("tr")].count("cached") == 20


def test_a_model_is_answered_field_by_field_and_a_refusal_keeps_what_was_typed(client, http):
    run = reached(client.start("refund"), "waiting")
    typed = {"value.0": "0", "value.1": '"late"', "value.2": "false", "value.3": "two\r\nlines"}
    refused = submit(http, run, "answer", show(http, run).hidden() | typed)
    page = Page(refused)
    assert (refused.status_code, "amount is 0" in page.text, "two lines" in page.text) == (422, True, True)
    submit(http, run, "answer", page.hidden() | typed | {"value.0": "250"})
    assert run.result(20) == Refund(amount=250, reason="late", notify=False, note="two\nlines")


def test_an_approval_shows_the_plan_and_binds_its_digest(client, http):
    run = reached(client.with_options(approval=True).start("say", "hello"), "waiting")
    page = show(http, run)
    assert "echo(text='hello')" in page.text
    assert page.hidden()["digest"] == run.plan().digest
    assert submit(http, run, "approve", {"digest": "0" * 64}).status_code == 409
    submit(http, run, "approve", page.hidden())
    assert run.result(20) == "hello"


def test_a_run_between_attempts_shows_the_last_error(site):
    site.broken.add("again")
    page = show(site.http, reached(site.client.start("insist", "again"), "waiting"))
    assert ("Waiting to retry" in page.text, "ValueError: can't say again" in page.text) == (True, True)


def test_a_failure_in_a_child_leads_to_that_child(site):
    site.broken.add("below")
    run = reached(site.client.start("delegate", "below"), "failed")
    assert f"It failed in the child run {run.nodes()[0].child}" in show(site.http, run).text


def test_an_unknown_outcome_offers_settling_before_retrying(client, http):
    run = reached(client.start("bill"), "failed")
    page = show(http, run)
    assert ("It took effect" in page.text, "Retry on" in page.text) == (True, False)
    chosen = page.hidden() | {"outcome": "effect", "result": '"receipt"'}
    assert submit(http, run, "settle", chosen).status_code == 400
    assert "Retry on" in Page(submit(http, run, "settle", chosen | {"confirmed": "on"})).text
    stale = submit(http, run, "settle", chosen | {"confirmed": "on", "outcome": "none"})
    assert "Someone has just recorded" in Page(stale).text
    submit(http, run, "retry")
    assert reached(run, "succeeded").result() == "receipt"


def test_a_run_that_no_scheduler_has_seen_says_so(store_url, app_name):
    with shop(app_name)[0].connect(store_url) as client, dashboard(client) as http:
        run = client.start("say", "hello")
        assert "Waiting for a scheduler that has the flow say" in show(http, run).text
        assert "The store holds the request" in Page(submit(http, run, "cancel")).text


def test_an_outage_gives_a_clear_page_and_ends_with_the_outage(tmp_path):
    with (
        RedisServer(tmp_path, "--requirepass", "swordfish") as redis,
        hr.connect(redis.url.replace("//", "//:swordfish@"), app="shop") as client,
        dashboard(client) as http,
    ):
        assert http.get("/healthz").json() == {"status": "ok"}
        redis.kill()
        responses = [http.get(path) for path in ("/", "/api/runs", "/healthz")] + [http.post("/hooks/any")]
        assert {response.status_code for response in responses} == {503}
        assert "The store is not available" in Page(responses[0]).text
        assert not any("swordfish" in response.text or "Traceback" in response.text for response in responses)
        assert not any(str(redis.port) in response.text for response in responses[2:])
        redis.start()
        assert eventually(lambda: http.get("/").is_success)


@pytest.mark.parametrize("path", ["/run/cancel", "/run/answer", "/start/again", "/cache/clear", "/login"])
def test_the_address_of_a_refused_form_leads_back_to_a_page(site, path):
    run = reached(site.client.start("paid"), "waiting")
    assert site.http.get(path, params={"id": run.id}, follow_redirects=True).is_success
    assert run.status().state == "waiting"


def test_a_run_that_has_been_told_to_stop_says_so(store_url, app_name):
    with shop(app_name)[0].connect(store_url) as client, dashboard(client) as http:
        run = client.start("say", "hello")
        run.cancel()
        assert "say cancelling" in show(http, run).text


@pytest.fixture
def editable_chat(app_name):
    """An app, its flow, and a list. Once that has an item, the flow waits before its irreversible call."""
    app, edits = hr.App(app_name), []
    refund = app.action(lambda: None, name="refund", tier="irreversible")

    @app.flow
    async def chat():
        if edits:
            await hr.wait_for("check")
        await refund()
        await hr.wait_for("bye")

    return app, chat, edits


def test_a_standing_effect_that_a_replan_took_out_of_the_graph_is_listed(redis_url, editable_chat):
    app, chat, edits = editable_chat

    def awaits(run, name):
        eventually(lambda: [wait.name for wait in run.status().waiting] == [name])

    with app.serve(redis_url) as client:
        awaits(run := client.start(chat), "bye")
    edits.append("check")
    with app.serve(redis_url) as client, dashboard(client) as http:
        run = client.get(run.id)
        run.retry(replan=True)
        awaits(run, "check")
        (earlier,) = (node.id for node in run.nodes() if node.action == "refund")
        assert earlier in show(http, run).text
        run.signal("check")
        awaits(run, "bye")
        assert "Calls from before the retry" not in show(http, run).text


def test_a_call_from_before_a_retry_is_listed_as_in_the_runs_nodes(editable_chat):
    app, chat, edits = editable_chat
    with Engine(app) as engine, dashboard(engine) as http:
        run = engine.start(chat)
        engine.advance(1)
        edits.append("check")
        engine.restart()
        run.retry(replan=True)
        ids = [node.id for node in run.nodes()]
        assert ids[-1].startswith("root.refund:earlier")
        for state, wanted in (("", ids), ("succeeded", ids[-1:])):
            listed = http.get("/api/run/nodes", params={"id": run.id, "state": state}).json()["items"]
            assert [node["id"] for node in listed] == wanted
        assert ids[-1] in http.get("/run", params={"id": run.id}).text
