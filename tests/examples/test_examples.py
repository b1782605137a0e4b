import subprocess
import sys
from datetime import date
from itertools import islice

import agent
import nightly_etl
import order_saga
import pytest
import release
from loopback import Refused

import headrace as hr
from headrace.testing import Engine
from tests.support.fleet import environment
from tests.support.waiting import eventually


def waits_for(run, reason):
    return eventually(lambda: next((wait for wait in run.status().waiting if wait.reason == reason), None))


def test_orders_are_charged_once_through_a_crash_of_everything(deploy):
    fleet, shop = deploy("order_saga"), order_saga.Shop()
    items = {"good": "kettle", "stolen": "laptop", "heavy": "anvil"}
    with shop.serve() as url, order_saga.app.connect(fleet.url) as client:
        orders = [order_saga.Order(id, item, 100) for id, item in items.items()]
        runs = [client.start(order_saga.place, url, order) for order in orders]
        for run in runs:
            waits_for(run, "signal")
        fleet.crash_and_restart()
        assert client.start(order_saga.place, url, orders[0]).id == runs[0].id
        for _ in orders:
            order, token = shop.webhooks.get_nowait()
            assert client.complete(token, {"genuine": order != "stolen"}) == "accepted"
        assert client.results(runs, timeout=30) == [
            "shipped",
            "refunded: the payment failed its fraud check",
            "refunded: HTTP Error 409: too heavy to ship",
        ]
    ledger = {id: [entry for order, entry in shop.ledger if order == id] for id in items}
    assert ledger == {
        "good": ["reserve kettle", "charge 100", "ship kettle"],
        "stolen": ["reserve laptop", "charge 100", "undo charge 100", "undo reserve laptop"],
        "heavy": ["reserve anvil", "charge 100", "undo charge 100", "undo reserve anvil"],
    }


@pytest.mark.chaos
def test_a_release_waits_for_its_approval_through_a_crash_of_everything(deploy):
    fleet, platform = deploy("release"), release.Platform()
    with platform.serve() as url, release.app.connect(fleet.url) as client:
        good, refused, broken = (client.start(release.release, url, build) for build in ("v2", "v3", "broken"))
        question = waits_for(good, "person")
        assert question.prompt == "38 checks passed. Release v2?"
        waits_for(refused, "person"), waits_for(broken, "person")
        fleet.crash_and_restart()

        assert client.complete(question.token, True) == "accepted"
        assert good.result(30) == "v2 is live"
        refused.signal("approve", False)
        assert refused.result(30) == "v3 was held back"
        broken.signal("approve", True)
        with pytest.raises(hr.RunFailed, match="poll_exhausted"):
            broken.result(30)
    assert (platform.history, platform.announcements) == (["v1", "v2"], ["v2 is live"])


@pytest.mark.chaos
def test_an_agent_streams_takes_messages_and_asks_before_it_refunds_through_crashes_of_everything(deploy):
    fleet, world = deploy("agent"), agent.World()
    with world.serve() as url, agent.app.connect(fleet.url) as client:

        def say(text):
            return client.send("ada", agent.chat, "say", text, world=url)

        run = say("Where is order 7?")
        heard = list(islice(run.stream(), 6))
        assert [item.value for item in heard] == ["look_up(7)", "So,", "order", "7", "is", "lost"]
        waits_for(run, "message")
        fleet.crash_and_restart()

        assert {say(text).id for text in ("Please refund 7", "And refund 8", "bye")} == {run.id}
        question = waits_for(run, "person")
        assert (question.prompt, world.refunds, len(run.status().unread)) == ("Refund order 7?", [], 2)
        fleet.crash_and_restart()

        assert client.complete(question.token, True) == "accepted"
        following = waits_for(run, "person")
        assert (following.prompt, client.complete(question.token, True)) == ("Refund order 8?", "duplicate")
        client.complete(following.token, False)
        answers = [line.removeprefix("agent: So, ") for line in run.result(30) if line.startswith("agent")]
        assert answers == ["order 7 is lost", "order 7 is refunded", "order 8 may not be refunded"]
        assert next(run.stream(after=heard[-1].offset)).value == "refund(7)"
    assert (world.refunds, world.completions) == ([7], 6)


def test_the_etl_tolerates_a_bad_partition_and_parses_a_good_one_once(deploy, tmp_path):
    day = date(2027, 1, 1)
    nightly_etl.write_sample(tmp_path / "lake", day)
    with nightly_etl.app.connect(deploy("nightly_etl").url) as client:
        for served in (0, 3):
            run = client.start(nightly_etl.nightly, tmp_path / "lake", day)
            assert run.result(30) == nightly_etl.Report({"acme": 400, "zenith": 700}, ["zenith/1.csv"])
            assert sum(node.cached for node in run.nodes()) == served


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        (agent, "tool: order 7 is refunded\ntool: order 8 may not be refunded"),
        (order_saga, "refunded: the payment failed"),
        (release, "v2 is live"),
        (nightly_etl, "'acme': 400"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_an_example_runs_as_a_script(example, printed, tmp_path):
    command = [sys.executable, example.__file__]
    ran = subprocess.run(command, cwd=tmp_path, env=environment(), input="y\nn\n", capture_output=True, text=True)
    assert printed in ran.stdout, ran.stderr


def test_an_agent_tells_its_model_that_a_tool_has_failed():
    class Unwilling(agent.World):
        def pay_back(self, order):
            raise Refused("too late")

    with Unwilling().serve() as url, Engine(agent.app) as engine:
        run = engine.start(agent.chat, url)
        run.send("say", "Please refund 7")
        run.signal("refund", True)
        run.send("say", "bye")
        assert run.result(1)[-1] == "agent: So, refund of order 7 failed: HTTP Error 409: too late"


def test_an_agent_goes_on_after_its_model_has_failed():
    class Moody(agent.World):
        def complete(self, history):
            if history[-1] == "user: Hello":
                raise Refused("not now")
            return super().complete(history)

    with Moody().serve() as url, Engine(agent.app) as engine:
        run = engine.start(agent.chat, url)
        for text in ("Hello", "Help", "bye"):
            run.send("say", text)
        assert run.result(3600)[1::2] == ["agent: Sorry, I can't answer now. Please try again.", "agent: Which order?"]
