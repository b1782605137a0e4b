import pytest

import headrace as hr
from headrace.testing import Engine


def group(*members):
    return ExceptionGroup("several", members)


ALL_CONNECTIONS = group(ConnectionResetError(), group(ConnectionError()))
MIXED = group(ConnectionError(), group(group(PermissionError())))


def failing(error, **options):
    app = hr.App("groups")

    @app.action(**options)
    def fail():
        raise error

    return app, fail


@pytest.mark.parametrize(
    ("error", "policy", "attempts"),
    [
        (ALL_CONNECTIONS, {"on": ConnectionError}, 3),
        (ALL_CONNECTIONS, {"never": PermissionError}, 3),
        (MIXED, {"on": ConnectionError}, 1),
        (MIXED, {"on": (ConnectionError, PermissionError)}, 3),
        (MIXED, {"on": ExceptionGroup}, 3),
        (MIXED, {"on": OSError, "never": PermissionError}, 1),
        (group(hr.HeadraceError("declined", "No.")), {"never": "declined"}, 1),
    ],
)
def test_a_retry_policy_looks_inside_a_group(error, policy, attempts):
    app, fail = failing(error, retry=hr.Retry(attempts=3, initial=0, **policy))
    with Engine(app) as engine:
        run = engine.start(fail)
        assert (run.status().state, run.nodes()[0].attempts) == ("failed", attempts)


@pytest.mark.parametrize(("error", "state"), [(ALL_CONNECTIONS, "succeeded"), (MIXED, "failed")])
def test_catch_takes_a_group_only_if_it_names_every_member(error, state):
    app, fail = failing(error)
    careful = app.flow(lambda: hr.catch(fail, lambda failure: failure, errors=ConnectionError), name="careful")
    with Engine(app) as engine:
        assert engine.start(careful).status().state == state
