"""`raise hr.RetryAfter(seconds)`."""

from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

import headrace as hr
from tests.support.stage import refusal


def asking(stage, error, times=99, **options):
    """An action that logs the time of each attempt, and raises `error` in the first few."""

    @stage.app.action(**options)
    def fetch() -> str:
        stage.log.append(stage.now())
        if len(stage.log) <= times:
            raise error
        return "ok"

    return fetch


def test_it_needs_no_policy(everywhere):
    assert everywhere.execute(asking(everywhere, hr.RetryAfter(0.01), 2)) == "ok"


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        (hr.RetryAfter(900), 900),
        (hr.RetryAfter(timedelta(minutes=1)), 60),
        (hr.RetryAfter(-3), 0),
        (ExceptionGroup("both", [hr.RetryAfter(5), hr.RetryAfter(7)]), 7),
    ],
)
def test_the_wait_is_the_one_asked_for_whatever_the_policy_lists(virtual, error, wait):
    virtual.start(asking(virtual, error, 1, retry=hr.Retry(on=OSError, max_delay=1, delay=lambda error: 2))).result()
    assert virtual.log[1] - virtual.log[0] == pytest.approx(wait, abs=0.01)


@pytest.mark.parametrize(
    ("policy", "attempts"), [(None, 3), (hr.Retry(attempts=5), 5), (hr.Retry(attempts=9, expires=3), 2)]
)
def test_it_keeps_within_the_policy(virtual, policy, attempts):
    why = virtual.failure(virtual.start(asking(virtual, hr.RetryAfter(2), retry=policy)))
    assert (why.type, why.data["seconds"], len(virtual.log)) == ("RetryAfter", 2, attempts)


def test_another_error_is_not_retried_on_its_account(virtual):
    virtual.failure(virtual.start(asking(virtual, ExceptionGroup("mixed", [hr.RetryAfter(1), OSError()]))))
    assert len(virtual.log) == 1


def test_a_keyless_irreversible_action_cannot_use_it(virtual):
    why = virtual.failure(virtual.start(asking(virtual, hr.RetryAfter(1), tier="irreversible")))
    assert (why.code, len(virtual.log)) == ("irreversible_retry_requires_idempotency_key", 1)


def test_a_keyed_irreversible_action_can_use_it_in_a_flow(virtual):
    fetch = asking(virtual, hr.RetryAfter(1), 1, tier="irreversible", idempotency_key=True)
    assert virtual.execute(virtual.app.flow(lambda: fetch(), name="outer")) == "ok"


@pytest.mark.parametrize("wait", [[30], float("nan")])
def test_a_wait_that_is_no_duration_is_refused(wait):
    assert refusal(hr.RetryAfter, wait) == "invalid_deadline"


def test_a_header_that_is_missing_or_unreadable_gives_the_usual_wait(virtual):
    for header in (None, "", "1, 1", "30s", "nan", "1e99", "Wed, 21 Oct 9999 07:28:00 GMT", f"1 Oct {'9' * 30} 07:28"):
        assert (hr.RetryAfter(header).seconds, hr.NoEffect(retry_after=header).retry_after) == (None, None)
    fetch = asking(virtual, hr.RetryAfter("30s"), 1, retry=hr.Retry(initial=4, on=OSError))
    began = virtual.now()
    assert (virtual.execute(fetch), round(virtual.now() - began)) == ("ok", 4)


def test_the_value_of_a_retry_after_header_is_understood():
    assert [hr.RetryAfter(text).seconds for text in ("30", " 1.5 ", "Wed, 21 Oct 2015 07:28:00 GMT")] == [30, 1.5, 0]
    in_a_day = format_datetime(datetime.now(UTC) + timedelta(days=1), usegmt=True)
    assert hr.RetryAfter(in_a_day).seconds == pytest.approx(86400, abs=600)


def test_the_timer_of_a_run_whose_plan_is_a_blob_fires(stage):
    fetch = asking(stage, hr.RetryAfter(0.05), 1)
    padded = stage.app.flow(
        lambda: hr.apply(lambda got, *_: got, fetch(), *(letter * 40_000 for letter in "abc")), name="padded"
    )
    assert stage.execute(padded) == "ok"
