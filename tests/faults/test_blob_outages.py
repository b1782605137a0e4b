"""An S3 that answers 503 while a fleet runs."""

import pytest

from tests.support.fleet import Fleet, own_app
from tests.support.waiting import eventually

APP = """
import headrace as hr

app = hr.App("reports", blobs="s3://bucket/blobs", retention=3)

@app.action(tier="irreversible", timeout=60)
def charge() -> bytes:
    with open("charges", "a") as charges:
        charges.write("x")
    return bytes(200_000)

@app.action
def small() -> int:
    return 1
"""


@pytest.fixture
def fleet(s3, tmp_path, app_name, redis_url):
    with Fleet(own_app(APP, tmp_path, app_name), redis_url, tmp_path) as fleet:
        fleet.scheduler()
        fleet.worker()
        yield fleet


def test_a_result_is_kept_until_it_can_be_stored_and_its_object_goes_after_another_outage(s3, fleet, tmp_path):
    scheduler, _ = fleet.services
    processes = scheduler.children()
    with fleet.app.connect(fleet.url) as client:
        s3.down = True
        run = client.start("charge")
        eventually(lambda: s3.refused > 6)
        assert client.start("small").result(30) == 1
        s3.down = False
        assert run.result(30) == bytes(200_000)
        s3.down = True
        eventually(lambda: "unused blobs will be deleted later" in scheduler.log, 60)
        assert client.start("small").result(30) == 1
        s3.down = False
        eventually(lambda: not s3.objects, 60)
    assert ((tmp_path / "charges").read_text(), scheduler.children()) == ("x", processes)
