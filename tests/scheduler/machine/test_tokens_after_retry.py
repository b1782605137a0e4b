import pytest

import headrace as hr
from headrace.testing import Engine


def shop(app, tier):
    app.webhooks, app.broken = [], True

    @app.action(tier=tier)
    def charge(webhook: str) -> None:
        app.webhooks.append(webhook)

    @app.action(tier="compensable")
    def pack() -> None: ...

    @app.action
    def ship(receipt: str) -> str:
        assert not app.broken
        return receipt

    @app.flow
    def order() -> str:
        with hr.in_order():
            charge(hr.token("paid"))
            pack()
            return ship(hr.wait_for("paid", str))

    return order


@pytest.mark.parametrize("forgetful", [False, True])
def test_the_webhook_of_a_refunded_charge_does_not_settle_the_next(app, forgetful):
    order, engine = shop(app, "compensable"), Engine(app, forgetful=forgetful)
    run = engine.start(order)
    assert engine.complete(app.webhooks[0], "first") == "accepted"
    app.broken = False
    run.retry()
    refunded, current = app.webhooks
    assert engine.complete(refunded, "first") == "closed"
    assert current == run.token("paid") == run.status().waiting[0].token
    assert engine.complete(current, "second") == "accepted"
    assert run.result() == "second"


def test_a_token_that_an_irreversible_action_gave_out_stays(app):
    order, engine = shop(app, "irreversible"), Engine(app)
    run = engine.start(order)
    engine.complete(app.webhooks[0], "paid")
    app.broken = False
    run.retry()
    (only,) = app.webhooks
    assert engine.complete(only, "paid") == "accepted"
    assert run.result() == "paid"


def test_a_question_that_is_asked_again_sends_a_link_that_works(app):
    links = []
    mail = app.action(name="mail")(lambda link: links.append(link))

    @app.flow
    def approval() -> bool:
        with hr.in_order():
            mail(hr.token("go"))
            return hr.ask("go", "Go?", bool, timeout=60)

    engine = Engine(app)
    run = engine.start(approval)
    engine.advance(61)
    run.retry()
    assert engine.complete(links[1], True) == "accepted"
    assert run.result() is True
