import pytest

from headrace.runs.previews import MASK
from tests.support.dashboard import Refund, reached
from tests.support.waiting import eventually


def steer(http, run, verb, **body):
    return http.post(f"/api/run/{verb}", params={"id": run.id}, json=body)


def node(http, run, name):
    return http.get("/api/run/node", params={"id": run.id, "node": name}).json()


def code(response):
    return response.status_code, response.json()["error"]["code"]


def test_runs_are_filtered_and_paged(client, http, app_name):
    tagged = client.with_options(tags=[app_name])
    done = [reached(tagged.start("say", str(n)), "succeeded").id for n in range(3)]
    waiting = reached(tagged.start("paid"), "waiting")

    def listed(**query):
        page = http.get("/api/runs", params={"tag": app_name, **query}).json()
        return [run["id"] for run in page["items"]], page["next"]

    assert listed(state="waiting") == ([waiting.id], None)
    assert listed(flow="say", limit=2) == (done[:0:-1], 2)
    assert listed(flow="say", limit=2, offset=2) == (done[:1], None)


def test_a_node_shows_the_inputs_that_it_got_with_secrets_masked(client, http):
    run = reached(client.start("ship", "books", "hunter2-hunter2"), "succeeded")
    pack, echo = node(http, run, "pack"), node(http, run, "echo")
    assert pack["inputs"] == {"name": "books", "password": MASK}
    assert pack["result"] == {"name": f"books for {MASK}", "api_key": MASK}
    assert (echo["inputs"], echo["uses"], echo["attempts"]) == ({"text": f"books for {MASK}"}, ["root.pack"], 1)
    assert "cache=True" in echo["why"][0]
    for path in ("/", "/api/runs", "/run", "/api/run", "/run/node"):
        assert "hunter2" not in http.get(path, params={"id": run.id, "node": "pack"}).text


def test_credentials_in_a_url_are_masked(client, http):
    run = reached(client.start("say", "postgres://me:hunter2@db/shop"), "succeeded")
    assert node(http, run, "echo")["result"] == f"postgres://{MASK}@db/shop"


def test_a_leg_shows_its_own_item(client, http):
    run = reached(client.start("spread", 3), "succeeded")
    legs = http.get("/api/run/nodes", params={"id": run.id, "offset": 2}).json()["items"]
    assert [node(http, run, leg["id"])["inputs"] for leg in legs] == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_a_large_value_is_only_loaded_when_it_is_asked_for(client, http):
    run = reached(client.start("bulky", 1 << 20), "succeeded")
    echo = node(http, run, "echo")
    assert echo["inputs"]["text"] == echo["result"] == "<1.0 MiB: too large to preview>"
    assert http.get("/api/run/result", params={"id": run.id}).json() == "x" * (1 << 20)


def test_a_failed_run_says_why_and_can_be_retried(site, http, app_name):
    site.broken.add(app_name)
    run = reached(site.client.start("say", app_name), "failed")
    failure = http.get("/api/run", params={"id": run.id}).json()["failure"]
    assert (failure["type"], failure["node"]) == ("ValueError", "root.echo")
    assert "raise ValueError" in failure["traceback"]
    assert code(http.get("/api/run/result", params={"id": run.id})) == (409, "no_result")
    site.broken.clear()
    assert steer(http, run, "retry").json() == {"verdict": "accepted"}
    assert reached(run, "succeeded").result() == app_name
    assert code(steer(http, run, "retry")) == (409, "not_retryable")


def test_a_run_is_paused_resumed_and_cancelled(client, http):
    run = reached(client.start("paid"), "waiting")
    for verb, paused in (("pause", True), ("resume", False)):
        steer(http, run, verb)
        assert http.get("/api/run", params={"id": run.id}).json()["paused"] is paused
    steer(http, run, "cancel")
    assert reached(run, "cancelled").done()


def test_an_unknown_outcome_is_settled_and_then_retried(client, http):
    run = reached(client.start("bill"), "failed")
    assert http.get("/api/run", params={"id": run.id}).json()["unsettled"] == ["root.charge"]
    assert code(steer(http, run, "retry")) == (409, "outcome_unknown")
    steer(http, run, "settle", node="charge", result="receipt")
    steer(http, run, "retry")
    assert reached(run, "succeeded").result() == "receipt"


def test_the_inbox_holds_questions_and_approvals_until_they_are_answered(client, http):
    question = reached(client.start("refund"), "waiting")
    approval = reached(client.with_options(approval=True).start("say", "hi"), "waiting")
    signal = reached(client.start("paid"), "waiting")

    def inbox():
        return {item["run"]: item["waiting"][0] for item in http.get("/api/inbox").json()["items"]}

    assert list(inbox())[-2:] == [question.id, approval.id]
    assert signal.id not in inbox()
    assert inbox()[question.id]["prompt"] == "How much goes back?"
    assert code(steer(http, approval, "approve", digest="another")) == (409, "digest_mismatch")
    steer(http, approval, "approve", digest=inbox()[approval.id]["name"])
    steer(http, question, "signal", name="refund", value={"amount": 5, "reason": "late"})
    assert client.results([question, approval], 20) == [Refund(amount=5, reason="late"), "hi"]
    assert not {question.id, approval.id} & set(inbox())


def test_a_plan_can_be_rejected(client, http):
    run = reached(client.with_options(approval=True).start("say", "no"), "waiting")
    steer(http, run, "reject", digest=run.status().digest, reason="not today")
    assert "not today" in reached(run, "failed").status().failure.message


def test_a_webhook_completes_its_token_once(client, http):
    run = reached(client.start("paid"), "waiting")
    hook = f"/hooks/{run.token('payment')}"
    assert code(http.post(hook, json="lots")) == (422, "invalid_signal")
    assert code(http.post(hook[:-4] + "AAAA", json=1)) == (404, "token_invalid")
    assert code(http.get(hook)) == (405, "method_not_allowed")
    assert [http.post(hook, json=n).json()["verdict"] for n in (7, 7)] == ["accepted", "duplicate"]
    lost = http.post(hook, json=8)
    assert (lost.status_code, lost.json()) == (409, {"verdict": "closed", "won": 7})
    assert run.result(20) == 7


def test_a_webhook_can_fail_its_wait(client, http):
    run = reached(client.start("paid"), "waiting")
    http.post(f"/hooks/{run.token('payment')}/fail", json={"error": "declined"})
    assert reached(run, "failed").status().failure.message == "declined"


def test_the_fleet_its_schedules_and_its_cache_are_listed(client, http):
    client.execute("fan", 3)
    assert [process["role"] for process in http.get("/api/workers").json()] == ["scheduler", "worker"]
    assert all(backlog["served"] for backlog in http.get("/api/queues").json())
    (schedule,) = eventually(lambda: http.get("/api/schedules").json())
    assert (schedule["name"], schedule["next"][4:10]) == ("yearly", "-06-01")
    entries = http.get("/api/cache").json()["double"]["entries"]
    assert http.post("/api/cache/clear", json={"action": "double"}).json() == {"cleared": entries}
    assert http.get("/api/cache").json() == {}


@pytest.mark.parametrize(
    ("path", "body", "refusal"),
    [
        ("/api/run", None, (400, "invalid_request")),
        ("/api/run?id=nobody", None, (404, "run_not_found")),
        ("/api/runs?state=late", None, (400, "invalid_request")),
        ("/api/runs?offset=-1", None, (400, "invalid_request")),
        ("/api/runs?limit=99999999999999999999", None, (400, "invalid_request")),
        ("/api/nothing", None, (404, "page_not_found")),
        ("/api/run/cancel?id=nobody", b"", (404, "run_not_found")),
        ("/api/cache/clear", b'{"actoin": "double"}', (400, "invalid_request")),
        ("/api/cache/clear", b'{"action": null}', (400, "invalid_request")),
        ("/api/cache/clear", b"[]", (400, "invalid_request")),
        ("/api/cache/clear", b"\xff{", (400, "invalid_request")),
        pytest.param("/hooks/any", b"[" * 100_000, (400, "invalid_request"), id="deep"),
        pytest.param("/hooks/any", b" " * ((1 << 20) + 1), (413, "body_too_large"), id="large"),
    ],
)
def test_bad_input_is_refused_with_a_code(site, path, body, refusal):
    assert code(site.http.request("GET" if body is None else "POST", path, content=body)) == refusal


def test_a_schedule_is_triggered_and_backfilled(client, http):
    eventually(client.schedules.list)
    triggered = http.post("/api/schedules/trigger", json={"name": "yearly"}).json()["id"]
    eventually(lambda: triggered in [run.id for run in client.runs(tag="schedule:yearly")])
    span = {"name": "yearly", "start": "2020-01-01T00:00Z", "end": "2021-01-01T00:00Z"}
    dry = span | {"start": "2019-06-01", "end": "2019-06-01", "dry_run": True}
    for _ in range(2):
        (planned,) = http.post("/api/schedules/backfill", json=dry).json()["ticks"]
        assert (planned["state"], planned["run"]) == ("due", "yearly@2019-06-01T00:00:00Z")
    assert http.post("/api/schedules/backfill", json=span).json() == {"ids": ["yearly@2020-06-01T00:00:00Z"]}
    day = span | {"start": "2021-06-01", "end": "2021-06-01"}
    assert http.post("/api/schedules/backfill", json=day).json() == {"ids": ["yearly@2021-06-01T00:00:00Z"]}
    backfill = http.get("/api/schedules").json()[0]["backfills"][0]
    assert (backfill["started"], f'id="{backfill["tag"]}"' in http.get("/schedules").text) == (1, True)
    assert http.post("/api/schedules/pause", json={"name": "none"}).status_code == 404
