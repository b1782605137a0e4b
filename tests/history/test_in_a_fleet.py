"""Real processes, Redis and Postgres: a run leaves Redis, and the command line and the dashboard still have it."""

import json
import subprocess

import headrace as hr
from tests.support.archived import left
from tests.support.dashboard import Page, dashboard
from tests.support.fleet import HEADRACE, Fleet, environment

APP = """
import os
import headrace as hr

app = hr.App({name!r}, history={history!r}, retention=0.2)

@app.action
def ship(order: int, password: str) -> str:
    if not os.path.exists({mended!r}):
        raise ConnectionError(f"refused {{password}}")
    return f"shipped with {{len(password)}}"
"""


def test_a_run_that_has_left_redis_is_found_shown_and_retried(app_name, redis_url, postgres_url, tmp_path):
    path, mended = tmp_path / "shipping.py", tmp_path / "mended"
    path.write_text(APP.format(name=app_name, history=postgres_url, mended=str(mended)))

    def headrace(*words):
        command = [*HEADRACE, *words, "-A", path, "--url", redis_url, "--json"]
        return json.loads(subprocess.run(command, env=environment({}), capture_output=True, check=True).stdout)

    with (
        Fleet(path, redis_url, tmp_path, app_name) as fleet,
        hr.connect(redis_url, app=app_name, history=postgres_url) as client,
    ):
        fleet.scheduler()
        fleet.worker("--processes", 1)
        run = left(client, client.with_options(by="ada").start("ship", order=10042, password="hunter-two").id)
        (listed,) = headrace("runs", "--text", "10042", "--error", "ConnectionError")
        assert (listed["id"], listed["failure"]["message"]) == (run.id, "refused ***")
        with dashboard(client) as http:
            assert "Failed1" in Page(http.get("/")).text
            page = Page(http.get("/run", params={"id": run.id})).text
        assert ("Started by ada" in page, "ConnectionError" in page, "hunter-two" in page) == (True, True, False)
        mended.touch()
        assert headrace("retry", run.id, "--note", "mended")["verdict"] == "accepted"
        assert run.result(10) == "shipped with 10"
        assert [(event.kind, event.note) for event in run.events()] == [("start", None), ("retry", "mended")]
