import pytest
from django.db import transaction
from shop.tasks import echo

import headrace as hr
from headrace.django import app


@pytest.mark.django_db(transaction=True)
def test_a_start_is_refused_while_autocommit_is_off(headrace_engine):
    def start():
        return echo.start("a")

    transaction.set_autocommit(False)
    try:
        for call in (start, transaction.atomic(start), lambda: app.client.schedules.pause("nightly")):
            with pytest.raises(hr.HeadraceError, match=r"'default'.*\[manual_transaction\]"):
                call()
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert headrace_engine.runs() == []
    assert start().result() == "a"
