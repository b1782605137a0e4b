"""What `doctor` and `status` say of schedulers whose flows differ."""

import json

from tests.scheduler.test_mixed_code import version
from tests.support.waiting import eventually


def test_they_name_the_cause_when_each_scheduler_lacks_something(headrace, redis_url, app_name):
    def serve(*flows):
        return version(app_name, *flows).serve(redis_url, allow_volatile=True)

    def flows_findings():
        found = json.loads(headrace("doctor", "--json", "--allow-volatile", *where).out)["findings"]
        return [(each["level"], each["detail"]) for each in found if each["check"] == "flows"]

    where = "--app-name", app_name, "--url", redis_url
    with serve("before"), serve("after") as client:
        runs = [client.start("after") for _ in range(40)]
        held = eventually(lambda: [run for run in runs if run.status().waiting])[0]
        ((level, detail),) = flows_findings()
        assert (level, "Runs of after, before wait" in detail.replace(" and ", ", ")) == ("problem", True)
        said = headrace("status", held.id, *where).out
        assert ("each lacks a flow" in said, "headrace scheduler" in said) == (True, False)
        with serve("before", "after"):
            assert [level for level, _ in flows_findings()] == ["warning"]
