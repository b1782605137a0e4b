"""A waiting run is in no scheduler's memory, so changing a global is as good as a deploy."""

import logging
import threading

import pytest

import headrace as hr
from tests.support.stage import refusal

FACTOR = 1
LOCK = threading.Lock()
LOG = logging.getLogger(__name__)
SEEN = []


def fee(n):
    return n


def scale(n):
    LOG.debug("scaling")
    return fee(n) * FACTOR


def locked(n):
    with LOCK:
        return scale(n)


def noting(n):
    SEEN.append(n)
    return scale(n)


class Till:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, n):
        return n + 1


@pytest.fixture
def deploy(monkeypatch):
    return lambda name, value: monkeypatch.setitem(globals(), name, value)


@pytest.fixture
def paying(app, stage):
    @app.action(tier="irreversible")
    def pay(n):
        stage.log.append(n)
        return n

    return lambda fn, price=lambda: 2: app.flow(lambda: pay(hr.apply(fn, price())), name="go")


def approved(stage, flow):
    run = stage.start(flow, approval=True)
    stage.waits(run, "approval")
    assert run.approve(flow.plan().digest) == "accepted"
    return run


@pytest.mark.parametrize("fn", [scale, locked])
@pytest.mark.parametrize(("name", "value", "amount"), [("FACTOR", 1000, 2000), ("fee", lambda n: n + 9, 11)])
def test_another_amount_needs_another_approval(stage, paying, deploy, fn, name, value, amount):
    flow = paying(fn)
    run = stage.start(flow, approval=True)
    old = stage.waits(run, "approval")[0].name
    assert old == flow.plan().digest == run.plan().digest
    deploy(name, value)
    (change,) = run.plan().diff(flow.plan()).functions
    assert name in str(change)
    run.approve(old)
    (wait,) = stage.waits(run, "plan_drift")
    (note,) = next(node.notes for node in run.nodes() if node.id == wait.node)
    assert f"`{name}`" in note
    assert note in run.why(wait.node)[0]
    run.retry(replan=True)
    assert (refusal(run.approve, old), stage.log) == ("digest_mismatch", [])
    run.approve(flow.plan().digest)
    assert run.result(20) == amount


def test_a_constant_that_changes_while_the_run_is_in_memory_is_noticed(app, stage, paying, deploy):
    @app.action
    def price():
        deploy("FACTOR", 1000)
        return 2

    run = approved(stage, paying(scale, price))
    stage.waits(run, "plan_drift")
    run.cancel()
    assert stage.log == []


def test_a_replan_computes_again_what_the_old_constant_gave(app, stage, deploy):
    flaky = stage.step("flaky", fails=1)
    flow = app.flow(lambda: [amount := hr.apply(scale, 2), flaky(amount)], name="go")
    stage.failure(run := approved(stage, flow))
    deploy("FACTOR", 3)
    run.retry(replan=True)
    run.approve(flow.plan().digest)
    assert run.result(20) == [6, "flaky"]


def test_an_ordinary_run_follows_a_deploy_and_is_never_fingerprinted(stage, paying, deploy):
    flow = paying(noting, lambda: hr.wait_for("price", int))
    run = stage.start(flow)
    stage.waits(run, "signal")
    diff = run.plan().diff(flow.plan())
    assert (bool(diff), diff.uncompared) == (False, ("root.noting", "pay"))
    assert "differ only in how much code they cover. Not compared: the code of root.noting, pay;" in str(diff)
    deploy("FACTOR", 5)
    deploy("SEEN", [1])
    run.signal("price", 2)
    assert run.result(20) == 10


@pytest.mark.parametrize(("fn", "name", "amount"), [(locked, "LOCK", 2), (Till(), "Till", 3)])
def test_what_cannot_be_fingerprinted_runs_and_is_pointed_out(stage, paying, fn, name, amount):
    run = approved(stage, paying(fn))
    assert run.result(20) == amount
    assert [(note.code, note.path) for note in run.plan().diagnostics] == [("unpinned_code", name)]


def test_a_saved_plan_keeps_its_pins_under_its_digest(paying):
    plan = paying(scale).plan()
    assert hr.Plan.from_json(plan.to_json()).grounds == plan.grounds
    edited = plan.to_json().replace(plan.grounds.functions["root.scale"].digest, "0" * 64)
    assert refusal(hr.Plan.from_json, edited) == "invalid_plan"
