"""A waiting or failed run is in no scheduler's memory, so swapping what a body calls is as good as a deploy."""

import pytest

import headrace as hr
from tests.support.stage import Stage, refusal
from tests.support.waiting import eventually


@pytest.fixture
def code():
    return {}


@pytest.fixture
def deployed(app, code):
    return app.flow(lambda: code["body"](), name="deployed")


def double(text):
    return text * 2


def triple(text):
    return text * 3


def test_a_run_keeps_the_plan_that_it_started_with(stage, code, deployed):
    old, new = stage.step("old"), stage.step("new")
    code["body"] = lambda: hr.apply(double, old(hr.wait_for("go")))
    run = stage.start(deployed)
    stage.waits(run, "signal")
    code["body"] = lambda: hr.apply(double, new())
    run.signal("go")
    assert run.result(20) == "oldold"


@pytest.fixture
def drifted(stage, code, deployed):
    first = stage.step("first")
    code["old"] = code["body"] = lambda: hr.apply(double, first(hr.wait_for("go")))
    run = stage.start(deployed)
    stage.waits(run, "signal")
    code["body"] = lambda: hr.apply(triple, first(hr.wait_for("go")))
    run.signal("go")
    stage.waits(run, "plan_drift")
    return run


def test_a_run_whose_function_is_gone_waits_until_it_is_replanned(stage, drifted):
    assert refusal(drifted.retry) == "not_retryable"
    drifted.retry(replan=True)
    assert (drifted.result(20), stage.log) == ("first" * 3, ["first"])


def test_a_drifted_run_goes_on_by_itself_once_the_code_is_back(virtual, code, deployed):
    code["body"] = old = lambda: hr.apply(double, hr.ask("word", "Which?", str))
    run = virtual.start(deployed)
    code["body"] = lambda: None
    assert run.signal("word", "a") == "accepted"
    with pytest.raises(hr.ResultTimeout, match="plan_drift"):
        run.result()
    code["body"] = old
    assert run.result(20) == "aa"


def test_a_replan_keeps_the_nodes_that_still_match(stage, code, deployed):
    kept, changed, broken, added = (
        stage.step("kept"),
        stage.step("changed"),
        stage.step("x", fails=9),
        stage.step("new"),
    )
    code["body"] = lambda: broken(changed([1, hr.each([1, 2], kept)]))
    run = stage.start(deployed)
    stage.failure(run)
    code["body"] = lambda: [hr.sleep(0), added(changed([2, hr.each([1, 2], kept)]))]
    run.retry(replan=True)
    assert run.result(20) == [None, "new"]
    assert stage.log == ["kept", "kept", "changed", "x", "changed", "new"]


def test_a_replan_reaches_failed_children(app, stage, code, deployed):
    parent = app.flow(lambda: deployed.child(), name="parent")
    code["body"] = lambda: hr.apply(double, None)
    run = stage.start(parent)
    stage.failure(run)
    code["body"] = lambda: hr.apply(double, "a")
    run.retry(replan=True)
    assert run.result(20) == "aa"


def test_a_replan_that_might_repeat_an_irreversible_node_is_refused(stage, code, deployed):
    charge, ship = stage.step("charge", tier="irreversible"), stage.step("ship", fails=1)
    code["body"] = lambda: ship(charge(1))
    run = stage.start(deployed)
    stage.failure(run)
    for code["body"] in (lambda: ship(charge(2)), lambda: ship(charge.options(id="renamed")(1))):
        assert refusal(run.retry, replan=True) == "replan_refused"
    run.retry()
    assert (run.result(20), stage.log) == ("ship", ["charge", "ship", "ship"])


def test_a_new_plan_needs_a_new_approval(stage, code, deployed):
    code["body"], mended = stage.step("broken", fails=1), stage.step("mended")
    run = stage.start(deployed, approval=True)
    run.approve(stage.waits(run, "approval")[0].name)
    stage.failure(run)
    code["body"] = mended
    run.retry(replan=True)
    (wait,) = stage.waits(run, "approval")
    assert stage.log == ["broken"]
    run.approve(wait.name)
    assert run.result(20) == "mended"


def test_a_body_that_raised_is_planned_again_by_a_retry(stage, code, deployed):
    run = stage.start(deployed)
    assert stage.failure(run).type == "KeyError"
    code["body"] = lambda: "mended"
    run.retry()
    assert run.result(20) == "mended"


def test_waits_of_every_kind_outlast_the_services(app, store_url):
    inner = app.flow(lambda: hr.ask("sure", "Sure?", bool), name="inner")
    flow = app.flow(lambda: [inner.child(), hr.wait_for("go", int), hr.sleep(0.05)], name="outer")
    with app.serve(store_url, allow_volatile=True) as client:
        run = client.start(flow)
        (child,) = eventually(lambda: [wait.name for wait in run.status().waiting if wait.reason == "child"])
    with Stage(app, store_url) as stage:
        stage.client.complete(stage.waits(stage.client.get(child), "person")[0].token, True)
        stage.client.get(run.id).signal("go", 1)
        assert stage.client.get(run.id).result(20) == [True, 1, None]


def test_a_run_says_which_action_no_live_worker_has(app, threaded, redis_url):
    @app.declare
    def elsewhere() -> None: ...

    with app.connect(redis_url) as client:
        run = threaded.client.get(client.start(elsewhere).id)
    assert threaded.waits(run, "action")[0].name == "elsewhere"
    run.cancel()


@pytest.mark.parametrize("edit", ["other arguments", "removed", "wait's type"])
def test_a_replan_leaves_no_compensable_call_without_its_undo(app, virtual, edit):
    hold, code = virtual.step("hold", tier="compensable"), ["old"]

    @app.flow
    def order():
        with hr.in_order():
            if code[0] != "removed":
                hold([hr.token("paid"), code[0] == "other arguments"])
            return hr.wait_for("paid", int if code[0] == "wait's type" else str)

    run = virtual.start(order)
    token, code[0] = run.token("paid"), edit
    virtual.client.restart()
    if edit == "wait's type":
        assert (run.retry(replan=True), run.token("paid")) == ("accepted", token)
    else:
        assert refusal(run.retry, replan=True) == "replan_refused"
    run.cancel()
    assert virtual.log == ["hold", "undo hold"]
