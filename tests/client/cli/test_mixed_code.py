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

    def status_of_a_held_run():
        """A run may fall to the other scheduler, at once or as the partitions are dealt."""
        runs.append(run := client.start("after"))
        eventually(lambda: run.done() or run.status().waiting)
        said = headrace("status", run.id, *where).out
        return "each lacks a flow" in said and said

    runs = []
    where = "--app-name", app_name, "--url", redis_url
    with serve("before"), serve("after") as client:
        said = eventually(status_of_a_held_run)
        ((level, detail),) = flows_findings()
        assert (level, "Runs of after, before wait" in detail.replace(" and ", ", ")) == ("problem", True)
        assert "headrace scheduler" not in said
        with serve("before", "after"):
            assert [level for level, _ in flows_findings()] == ["warning"]
