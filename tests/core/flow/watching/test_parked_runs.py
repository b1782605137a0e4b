import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_core.flow.watching.screening import Screening


def test_a_run_that_was_planned_before_the_refusal_goes_on(monkeypatch):
    app = hr.App("parked")

    @app.flow
    def careful():
        try:
            return hr.apply(lambda n: n + 1, hr.wait_for("go", int))
        except ConnectionError:
            return 0

    with Engine(app) as engine:
        with monkeypatch.context() as older_release:
            older_release.setattr(Screening, "must_watch", lambda *_: False)
            run = engine.start(careful)
            assert run.status().state == "waiting"
        engine.restart()
        run.signal("go", 1)
        assert run.result() == 2
        with pytest.raises(hr.RunFailed, match="protect"):
            engine.execute(careful)
