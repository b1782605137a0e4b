from headrace_broker.bundles import DELIVERY_BYTES
from headrace_broker.shards.pace import Pace


def after_sending(size):
    """At time 100, with a confirmation that took a second."""
    pace = Pace()
    pace.took(99, size, is_full=False)
    pace.confirmed(1)
    pace.sent(100)
    return pace


def test_a_lone_message_never_waits():
    pace = after_sending(200)
    assert (pace.linger(100, 0), pace.hold_until) == (0, 0)


def test_a_relay_lingers_behind_busy_schedulers_unless_it_is_behind_itself():
    pace = Pace()
    assert 0 < pace.linger(100, 0.04) < 0.04
    assert pace.linger(100, 3600) < 1
    pace.took(100, 200, is_full=True)
    assert pace.linger(100, 0.04) == 0


def test_in_bulk_sending_is_held_until_a_deliverys_worth_has_gathered():
    pace = after_sending(100_000)
    pace.took(100.1, DELIVERY_BYTES // 2, is_full=False)
    assert pace.hold_until > 100.1
    pace.took(100.2, DELIVERY_BYTES // 2, is_full=False)
    assert pace.hold_until == 0


def test_a_clock_that_goes_back_holds_nothing_up():
    pace = after_sending(100_000)
    pace.took(40, 200, is_full=False)
    assert pace.hold_until == 0
