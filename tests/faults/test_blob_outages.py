"""An S3 that answers 503 while a fleet runs."""

import pytest

from tests.support.fleet import Fleet, own_app
from tests.support.waiting import eventually

APP = """
import headrace as hr

app = hr.App("reports", blobs="s3://bucket/blobs", retention=3)

@app.action(tier="irreversible", timeout=2)
def charge() -> bytes:
    with open("charges", "a") as charges:
        charges.write("x")
    return bytes(200_000)

@app.action
def small() -> int:
    return 1

@app.flow
def pause() -> None:
    return hr.sleep(2.5)
"""


@pytest.fixture
def fleet(s3, tmp_path, app_name, redis_url):
    with Fleet(own_app(APP, tmp_path, app_name), redis_url, tmp_path) as fleet:
        fleet.scheduler()
        fleet.worker()
        yield fleet


@pytest.mark.chaos
def test_a_result_is_kept_until_it_can_be_stored_and_its_object_goes_after_another_outage(s3, fleet, tmp_path):
    scheduler, _ = fleet.services
    processes = scheduler.children()
    with fleet.app.connect(fleet.url) as client:
        s3.down = True
        run = client.start("charge")
        eventually(lambda: s3.refused)
        assert client.start("pause").result(30) is None  # which outlasts the action's timeout
        assert client.start("small").result(30) == 1
        s3.down = False
        assert run.result(30) == bytes(200_000)
        s3.down = True
        eventually(lambda: "unused blobs will be deleted later" in scheduler.log, 60)
        assert client.start("small").result(30) == 1
        s3.down = False
        eventually(lambda: not s3.objects, 60)
    assert ((tmp_path / "charges").read_text(), scheduler.children()) == ("x", processes)


@pytest.mark.chaos
def test_cancelling_does_not_lose_a_result_that_waits_to_be_stored(s3, fleet):
    with fleet.app.connect(fleet.url) as client:
        s3.down = True
        run = client.start("charge")
        eventually(lambda: s3.refused)
        run.cancel()
        refused = s3.refused
        eventually(lambda: s3.refused > refused + 15)
        s3.down = False
        eventually(lambda: run.nodes()[0].state != "running")
        assert run.nodes()[0].state == "succeeded"
