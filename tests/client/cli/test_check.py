import json
import sys

import pytest

import headrace as hr
from tests.support.fleet import load_app

RATED = """

@app.flow
def rated() -> int:
    rate = int(os.environ["RATE"])
    return hr.apply(lambda n: n * rate, hr.wait_for("n", int))
"""


@pytest.fixture
def check(headrace, shop):
    """Edits the app, and gives each fate, cause and list of runs."""

    def check(old="", new=""):
        assert old in shop.read_text()
        shop.write_text(shop.read_text().replace(old, new))
        sys.modules.pop(shop.stem, None)
        outcome = headrace("check", "--json")
        found = json.loads(outcome.out)
        assert outcome.code == (not found["safe"])
        return [(group["fate"], group["why"], group["runs"]) for group in found["runs"]]

    return check


@pytest.mark.parametrize(
    ("old", "new", "fate", "why"),
    [
        ("@app.action\ndef add(", "@app.action(name='plus')\ndef add(", "stranded", "no action `add`"),
        ("@app.action\ndef add(", "@app.action(tier='irreversible')\ndef add(", "stranded", "planned as sealed"),
        ('wait_for("paid", int)', 'wait_for("paid", bool)', "drifted", "planned this node differently"),
        ("def paid()", "def settled()", "drifted", "its code was gone"),
        ("def paid()", "def paid(amount: int)", "drifted", "raised"),
    ],
)
def test_it_lists_the_runs_that_an_edit_would_harm(headrace, check, waiting_run, old, new, fate, why):
    run = waiting_run("paid")
    waiting_run("gated")
    headrace("run", "total", "n=1")
    assert check() == []
    ((found, cause, runs),) = check(old, new)
    assert (found, why in cause, runs) == (fate, True, [run])
    assert run in headrace("check").out


CALLING = """

@app.action
def ship(count: int, to: str) -> int:
    return 1


@app.flow
def track(parcel: int) -> int:
    return 1


@app.flow
def shipping() -> int:
    return track.child(ship(hr.wait_for("count", int), "Oslo"))
"""


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("to: str)", "town: str)", "`ship` has no parameter `to`"),
        ("to: str)", "to: str, by: str)", "`ship` needs `by`"),
        ("to: str)", "to: int)", "`to` of `ship` doesn't fit"),
        ("parcel: int)", "code: int)", "`track` has no parameter `parcel`"),
    ],
)
def test_it_lists_the_runs_whose_planned_calls_no_longer_fit(shop, check, waiting_run, old, new, why):
    shop.write_text(shop.read_text() + CALLING)
    run = waiting_run("shipping")
    assert check() == []
    assert [(why in cause, runs) for fate, cause, runs in check(old, new) if fate == "failed"] == [(True, [run])]


FAILING = """

@app.action
def divide(n: int) -> int:
    return 1 // n


@app.action
def negate(n: int) -> int:
    return -n


@app.flow
def failing() -> int:
    return echo(divide(hr.branch(add(0, 0), then=lambda: negate(1), otherwise=lambda: 0)))


@app.flow
async def failing_later() -> int:
    return await divide(await add(0, 0))
"""


@pytest.mark.parametrize(
    ("flow", "gone", "needed"),
    [
        ("failing", "add", False),
        ("failing", "negate", False),
        ("failing", "divide", True),
        ("failing", "echo", True),
        ("failing_later", "divide", True),
    ],
)
def test_it_lists_a_failed_run_that_a_retry_would_strand_but_calls_that_safe(headrace, shop, check, flow, gone, needed):
    shop.write_text(shop.read_text() + FAILING)
    assert headrace("run", flow, "--run-id", "fallen").code == 1
    assert headrace("check", "--json").json["if_retried"] == []
    assert check(f"@app.action\ndef {gone}(", f"@app.action(name='other')\ndef {gone}(") == []
    listed = f"1 failed run of {flow} would, if retried, be stranded: there is no action `{gone}`\n  fallen\n"
    assert (listed in headrace("check").out) == needed


def test_an_action_that_a_run_has_passed_may_go(check, waiting_run):
    waiting_run("reviewed")
    assert check("@app.action\ndef echo(", "@app.action(name='say')\ndef echo(") == []


def test_it_reads_every_page_of_runs_that_no_scheduler_has_seen(headrace, check, shop, redis_url, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    with load_app(shop).connect(redis_url) as client:
        runs = client.start_many("total", [{"n": n} for n in range(1100)])
    ((fate, _, found),) = check("def total(n: int)", "def total(n: int, by: int)")
    assert (fate, sorted(found)) == ("failed", sorted(run.id for run in runs))
    assert "and 1,080 more" in headrace("check").out


def test_a_body_that_read_other_data_is_not_said_to_be_gone(headrace, check, shop, waiting_run, monkeypatch):
    shop.write_text(shop.read_text() + RATED)
    monkeypatch.setenv("RATE", "1")
    run = waiting_run("rated")
    monkeypatch.setenv("RATE", "2")
    ((fate, why, _),) = check()
    headrace("signal", run, "n", "1")
    headrace("result", run, "--timeout", "300ms")
    for said in (why, headrace("status", run).out):
        assert (fate, "different data" in said, "gone" in said) == ("drifted", True, False)


def test_it_lists_the_actions_that_could_not_be_cached(headrace, shop):
    locked = (
        "\nimport threading\nLOCK = threading.Event()\n@app.action(cache=True)\ndef locked(): return LOCK.is_set()\n"
    )
    shop.write_text(shop.read_text() + locked)
    outcome = headrace("check")
    assert (outcome.code, "`locked` would run uncached" in outcome.out) == (1, True)


AWAITING = """

@app.flow
async def awaiting() -> int:
    first = await add(1, 2)
    await hr.wait_for("go", int)
    return await add(first, 3)
"""


def test_it_replays_async_bodies(shop, check, waiting_run):
    shop.write_text(shop.read_text() + AWAITING)
    run = waiting_run("awaiting")
    assert check("add(first, 3)", "add(first, 4)") == []
    ((fate, why, runs),) = check("await add(1, 2)", "await add(1, 55555)")
    assert (fate, runs, f"{shop.name}:" in why, "55555" in why) == ("drifted", [run], True, False)
    assert why.endswith("calls `add(…)` as root.add with another `b`, where it first called `add(…)` as root.add")
    ((_, why, _),) = check("await add(1, 55555)", "await hr.ask('go', 'Is it 55555?', bool)")
    assert why.endswith("now calls `ask go …` as root.go, where it first called `add(…)` as root.add")
    ((_, why, _),) = check("await hr.ask('go', 'Is it 55555?', bool)", "int('x55555')")
    assert why.endswith("now raises ValueError, where it first called `add(…)` as root.add")


@pytest.mark.parametrize("command", [["check"], ["runs"], ["cancel", "--all"], ["start", "add", "a=1"]])
def test_no_command_upgrades_the_store_under_an_older_fleet(headrace, shop, own_redis, app_name, command):
    server, prefix = own_redis.client(), f"headrace:{{{app_name}}}:"
    server.set(prefix + "format", 1)
    server.hset(prefix + "leases", "worker-old", 9e9)
    assert "[store_outdated]" in headrace(*command, "--url", own_redis.url).err
    assert int(server.get(prefix + "format")) == 1

    server.hset(prefix + "leases", "worker-old", 1)
    assert headrace(*command, "--url", own_redis.url).code == 0
    assert int(server.get(prefix + "format")) == 2


@pytest.mark.parametrize("kind", ["redis_server", "redis_cluster"])
def test_it_says_when_the_store_has_nothing_of_the_app_and_writes_nothing(headrace, shop, app_name, request, kind):
    servers = request.getfixturevalue(kind)
    outcome = headrace("check", "--url", servers.url)
    assert (outcome.code, f"has nothing of the app {app_name!r}" in outcome.err) == (0, True)
    assert not any(node.client().keys(f"*{app_name}*") for node in servers.primaries)

    with load_app(shop).connect(servers.url) as client:
        assert "has no runs of the app" in headrace("check", "--url", servers.url).err
        assert headrace("check", "--json", "--url", servers.url).json["empty"]
        client.start("total", n=1)
    assert "Checked 1 unfinished run" in headrace("check", "--url", servers.url).err


TALKING = """

@app.action(tier="irreversible", timeout=0.2)
async def hang_up() -> None:
    import asyncio

    await asyncio.sleep(60)


@app.action(tier="irreversible")
def pay_out() -> None:
    pass


@app.flow
async def talk(hang: bool = False) -> None:
    await add(1, 2)
    if await hr.receive("say", str) == "pay":
        await (hang_up if hang else pay_out)()
    await hr.wait_for("bye")


@app.flow
async def ring(n: int) -> None:
    await add(3, 4)
    await hang_up()


@app.flow
async def delegate() -> None:
    await hr.receive("say", str)
    await ring.child(await add(8, 9))


@app.flow
async def stumbling() -> int:
    n = await add(0, 0)
    try:
        return await divide(n)
    finally:
        await add(5, 5)
"""


def test_it_marks_the_runs_that_a_replan_would_refuse(headrace, shop, check, waiting_run):
    shop.write_text(shop.read_text() + TALKING)
    idle, paid = waiting_run("talk"), waiting_run("talk")
    headrace("send", paid, "say", "pay")
    while "for the signal bye" not in headrace("status", paid).out:
        headrace("result", paid, "--timeout", "20ms")
    check("await add(1, 2)", "await add(1, 3)")
    found = {group["replan_refused"]: group["runs"] for group in json.loads(headrace("check", "--json").out)["runs"]}
    assert found == {False: [idle], True: [paid]}
    said = headrace("check").out
    assert f"hr.patched.\n  {paid}\n" in said
    assert "would be refused: root.pay_out has had its effect, and depended on root.add, which" in said
    assert ["[replan_refused]" in headrace("retry", run, "--replan").err for run in (idle, paid)] == [False, True]


def test_one_command_replans_the_runs_that_would_drift(headrace, shop, check, waiting_run):
    shop.write_text(shop.read_text() + TALKING)
    idle, paid, _ = waiting_run("talk"), waiting_run("talk"), waiting_run("gated")
    headrace("send", paid, "say", "pay")
    while "for the signal bye" not in headrace("status", paid).out:
        headrace("result", paid, "--timeout", "20ms")
    assert ((none := headrace("retry", "--drifting", "--json")).code, none.json) == (0, [])
    check("await add(1, 2)", "await add(1, 3)")
    advice = "hr.patched.\nOr replan after the deploy, which asks their open questions again: "
    assert f"{advice}headrace retry --drifting\n" in headrace("check").out
    assert headrace("retry", "--drifting", "--flow", "gated", "--json").json == []
    assert [headrace("retry", "--drifting", word).code for word in (idle, "--state=waiting")] == [2, 2]
    assert headrace("retry", "--drifting", "--dry-run").out == f"{idle}\n"
    outcome = headrace("retry", "--drifting")
    assert (outcome.code, outcome.out) == (1, f"{idle}  accepted\n{paid}  refused\n")
    assert "left out, since its replan would be refused: root.pay_out has had its effect" in outcome.err
    assert [runs for _, _, runs in check()] == [[paid]]
    assert "--drifting" not in headrace("check").out


def test_a_run_whose_call_is_under_way_is_replanned_before_it_has_drifted(headrace, shop, check):
    shop.write_text(shop.read_text() + TALKING)
    run = headrace("start", "talk").out.strip()
    headrace("resume", run)  # Only a scheduler serves this, so the first call stays with the workers.
    check("await add(1, 2)", "await add(1, 3)")
    assert headrace("retry", "--error", "plan_drift", "--replan", "--json").json == []
    assert headrace("retry", "--drifting", "--json").json == [{"id": run, "verdict": "accepted"}]
    assert check() == []


@pytest.mark.parametrize(("old", "drifts"), [("add(0, 0)\n", True), ("add(5, 5)\n", False)])
def test_it_replays_what_a_retry_would_keep_of_a_failed_body(headrace, shop, check, old, drifts):
    shop.write_text(shop.read_text() + FAILING + TALKING)
    assert headrace("run", "stumbling", "--run-id", "fallen").code == 1
    assert check(old, "add(7, 7)\n") == []
    found = [(group["fate"], group["runs"]) for group in headrace("check", "--json").json["if_retried"]]
    assert found == [("drifted", ["fallen"])] * drifts


def test_a_conversation_that_keeps_its_key_after_a_failure_counts_as_unfinished(
    headrace, shop, check, tmp_path, monkeypatch
):
    shop.write_text(shop.read_text() + TALKING)
    monkeypatch.setenv("HEADRACE_URL", url := f"sqlite:///{tmp_path}/talk.db")
    with load_app(shop).serve(url) as client:
        run, parent = client.send("ada", "talk", "say", "pay", hang=True), client.send("bob", "delegate", "say", "pay")
        for each in (run, parent):
            with pytest.raises(hr.HeadraceError):
                each.result(30)
            assert each.status().failure.code == "outcome_unknown"
        child = parent.status().failure.data["child"]
    assert check() == []
    assert "Checked 3 unfinished runs" in headrace("check").err
    assert [(fate, runs) for fate, _, runs in check("await add(1, 2)", "await add(1, 3)")] == [("drifted", [run.id])]
    shop.write_text(shop.read_text().replace("add(3, 4)", "add(3, 5)"))
    check("add(8, 9)", "add(8, 10)")
    found = json.loads(headrace("check", "--json").out)
    refusals = {id: group["refusal"] for group in found["runs"] for id in group["runs"]}
    assert (found["if_retried"], refusals.keys()) == ([], {run.id, parent.id, child})
    assert "An outcome in the child run of root.ring is still unknown" in refusals[parent.id]
    headrace("settle", child, "root.hang_up", "--result=null")
    assert "[replan_refused]" in headrace("retry", parent.id, "--replan").err


@pytest.mark.parametrize(("outcome", "refused"), [("--result=null", True), ("--error=never rang", False)])
def test_an_unknown_outcome_counts_as_an_effect_until_it_is_settled(headrace, shop, check, outcome, refused):
    shop.write_text(shop.read_text() + TALKING.replace('await hr.receive("say", str) == "pay"', "hang"))
    assert "outcome_unknown" in headrace("run", "talk", "hang=true", "--run-id", "cut").err
    check("await add(1, 2)", "await add(1, 3)")
    (group,) = headrace("check", "--json").json["if_retried"]
    assert (group["replan_refused"], "root.hang_up is still unknown" in group["refusal"]) == (True, True)
    settled = headrace("settle", "cut", "root.hang_up", outcome)
    assert ("and so be refused" in settled.out + settled.err) == refused
    (group,) = headrace("check", "--json").json["if_retried"]
    assert (group["replan_refused"], "unknown" in group["refusal"]) == (refused, False)
    assert ("[replan_refused]" in headrace("retry", "cut", "--replan").err) == refused


DIGEST = """

@app.action
def digest(customer: str) -> None: ...
"""


def test_it_lists_the_stored_schedules_that_an_edit_would_break(headrace, check, shop, redis_url, monkeypatch):
    def broken(old, new):
        check(old, new)
        outcome = headrace("check", "--json")
        check(new, old)
        return [(outcome.code, each["why"], each["schedules"]) for each in json.loads(outcome.out)["schedules"]]

    monkeypatch.setenv("HEADRACE_URL", redis_url)
    shop.write_text(shop.read_text() + DIGEST)
    with load_app(shop).serve(redis_url) as client:
        for name in ("ada", "bob"):
            client.schedules.set(name, "digest", every=3600, kwargs={"customer": name})
    assert broken("(customer: str)", "(customer: str, short: bool = False)") == []
    for new, why in {
        "send_digest(customer: str)": "there is no flow or action `digest`",
        "digest(customer_id: str)": "`digest` has no parameter `customer`",
        "digest(customer: int)": "the value stored for `customer` of `digest` doesn't fit its annotation",
    }.items():
        assert broken("digest(customer: str)", new) == [(1, why, ["ada", "bob"])]


def test_a_broken_schedule_comes_before_failed_runs_and_doctor_has_it_too(headrace, check, shop):
    def of_doctor():
        return [
            each for each in json.loads(headrace("doctor", "--json").out)["findings"] if each["check"] == "schedules"
        ]

    shop.write_text(shop.read_text() + DIGEST + FAILING)
    headrace("run", "failing", "--run-id", "fallen")
    with load_app(shop).serve() as client:
        client.schedules.set("ada", "digest", every=3600, kwargs={"customer": "ada"})
    assert of_doctor() == []
    check("digest(customer: str)", "digest(customer: str, short: bool)")
    (finding,) = of_doctor()
    assert (finding["level"], "such as ada: `digest` needs `short`" in finding["detail"]) == ("problem", True)
    check("def failing(", "def renamed(")
    check("def divide(", "def divide(by: int, ")
    said = headrace("check").out
    assert said.index("  ada\n") < said.index("  fallen\n")
    assert "to replan with.\n" in said


def test_it_says_to_keep_a_renamed_class_as_an_alias(headrace, shop, check, waiting_run):
    talk = "\n\n@app.flow\nasync def talk(said: Said) -> None:\n    await hr.receive('say', Said)\n"
    shop.write_text(f"{shop.read_text()}\nimport enum\nSaid = Old = enum.Enum('Old', {{'HI': 'hi'}})\n{talk}")
    waiting_run("talk", "said=hi")
    ((fate, why, _),) = check("Old = enum.Enum('Old'", "New = enum.Enum('New'")
    said = headrace("check").out
    assert (fate, "`Old = NewName`" in why) == ("drifted", True)
    assert ("`Old = New`" in said, "hr.patched" in said) == (True, False)
    assert check("Said = New", "Said = Old = New") == []
