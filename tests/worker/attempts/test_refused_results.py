"""An action that has returned has had its effect, so a result that is refused must not make it run again."""

import pytest

import headrace as hr

RETRY = hr.Retry(attempts=3, initial=0)


def failure_of(run):
    with pytest.raises(hr.RunFailed) as failed:
        run.result(20)
    return failed.value.failure


class Row:
    pass


@pytest.mark.parametrize("name", ["unstorable", "mistyped", "no_output"])
def test_it_is_not_retried(app, client_of, name):
    rows = []

    @app.action(retry=RETRY)
    def unstorable():
        rows.append(Row())
        return rows[-1]

    @app.action(retry=RETRY)
    async def mistyped() -> int:
        rows.append(Row())
        return "1"

    @app.action(retry=RETRY, writes=["out"])
    def no_output() -> None:
        rows.append(Row())

    with client_of(app) as client:
        failure_of(client.start(name))
    assert len(rows) == 1


def test_a_compensable_action_is_undone(app, client_of):
    undone = []

    @app.action(tier="compensable", retry=RETRY)
    def create():
        return Row()

    create.undo(undone.append)
    with client_of(app) as client:
        failure_of(client.start(create))
    assert undone == [None]


@pytest.mark.parametrize("replan", [False, True])
def test_an_irreversible_action_is_settled_and_not_run_again(app, client_of, replan):
    charges = []

    @app.action(tier="irreversible")
    def charge() -> int:
        charges.append(1)
        return "receipt"

    with client_of(app) as client:
        run = client.start(charge)
        why = failure_of(run)
        assert (why.code, why.data) == ("outcome_unknown", {"cause": "invalid_result"})
        assert "must be int" in why.message
        with pytest.raises(hr.HeadraceError):
            run.retry(replan=replan)
        run.settle(run.nodes()[0].id, 7)
        run.retry()
        assert (run.result(20), charges) == (7, [1])


def test_a_failure_keeps_only_the_attributes_that_fit(app, client_of):
    @app.action
    def bulky() -> None:
        error = ValueError("no")
        error.rows = [["x" * 1000] * 250] * 200
        vars(error).update({f"part{n}": "y" * 10_000 for n in range(5000)}, status=503)
        raise error

    with client_of(app) as client:
        data = failure_of(client.start(bulky)).data
    assert (data["status"], "rows" in data) == (503, False)
    assert 10_000 < len(repr(data)) < 70_000
