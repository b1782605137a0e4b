import pytest

import headrace as hr
from headrace.testing import Engine


def test_a_retry_reaches_a_shared_run_through_a_child_that_starts_anew(app):
    outage = [True]
    reserve = app.action(name="reserve", tier="compensable")(lambda: 1)

    @app.action
    def fetch() -> str:
        assert not outage
        return "fetched"

    shared = app.flow(name="shared", idempotency_key=lambda: "only")(lambda: fetch())
    middle = app.flow(name="middle")(lambda reservation: shared.child())
    run = Engine(app).start(app.flow(name="outer")(lambda: middle.child(reserve())))
    with pytest.raises(hr.RunFailed):
        run.result()
    outage.clear()
    run.retry()
    assert run.result() == "fetched"
