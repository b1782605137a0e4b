"""What the command line says of runs that were stopped part of the way."""

from pathlib import Path

import pytest

from tests.support import incidents
from tests.support.dashboard import reached
from tests.support.fleet import load_app, own_app
from tests.support.waiting import eventually


@pytest.fixture
def client(headrace, tmp_path, app_name, redis_url, monkeypatch):
    file = own_app(Path(incidents.__file__), tmp_path, app_name)
    monkeypatch.setenv("HEADRACE_APP", str(file))
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    with load_app(file).serve(redis_url) as client:
        yield client


def test_a_cancelled_run_shows_an_unknown_outcome_until_it_is_settled(headrace, client):
    run = client.start("launching", "rocket")
    child = client.get(eventually(lambda: run.nodes() and run.nodes()[0].child))
    eventually(lambda: any(node.progress for node in child.nodes()))
    run.cancel()
    reached(run, "cancelled")
    status = headrace("status", run.id).out
    assert ("is still unknown" in status, f"settle {child.id}" in status) == (True, True)
    assert headrace("runs").out.count("cancelled, outcome unknown") == 2
    headrace("settle", child.id, child.nodes()[0].id, "--result", "up")
    status = headrace("status", run.id).out
    assert ("took effect" in status, "Retry" in status, "unknown" in headrace("runs").out) == (True, False, False)


def test_an_each_counts_the_items_that_it_has_not_reached(headrace, client):
    run = reached(client.start("batch", 300), "waiting")
    status = " ".join(headrace("status", run.id).out.split())
    assert ("step 36 300" in status, "36 of 300 items done" in status) == (True, True)
    run.cancel()
    reached(run, "cancelled")
    expected = "It began, and was stopped because the run was cancelled. It finished 36 of its 300 items.\n"
    assert headrace("why", run.id, "each").out == expected


def test_why_tells_an_untaken_arm_from_a_failure(headrace, client):
    run = reached(client.start("forked"), "failed")
    reasons = {node.action: headrace("why", run.id, node.id).out for node in run.nodes()}
    assert reasons["numbers"] == "It did not run: its arm wasn't taken, since the condition was true.\n"
    assert reasons["step"] == "It did not run: it is in the handler of a `catch` whose body succeeded.\n"
    assert "which failed" in reasons["wire"]
    assert "bad luck" in reasons["wire"]
