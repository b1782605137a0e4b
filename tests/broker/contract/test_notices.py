from contextlib import suppress

from headrace_broker.batch import Batch
from headrace_core.errors import HeadraceError
from tests.broker.stores import BINARY, LONG, waiting


def test_each_subscriber_gets_its_channels_notices_in_order_from_when_it_subscribed(store):
    store.write(Batch(notices={"c": b"too early"}))
    subscriptions = [store.subscribe("c"), store.subscribe("c")]
    sent = [BINARY, b"", *(b"%d" % n for n in range(20))]
    for notice in sent:
        store.write(Batch(notices={"c": notice, "other": b"no"}))
    for subscription in subscriptions:
        received = []
        while len(received) < len(sent):
            received += subscription.receive(LONG)
        assert received == sent
        assert subscription.receive(0) == subscription.receive(0.005) == []
        subscription.close()


def test_a_waiting_subscriber_wakes_for_a_notice(store):
    notices = waiting(store.subscribe("c").receive, LONG)
    store.write(Batch(notices={"c": b"done"}))
    assert notices.result() == [b"done"]


def test_closing_from_another_thread_ends_a_wait(store):
    subscription = store.subscribe("c")
    notices = waiting(subscription.receive, LONG)
    subscription.close()
    with suppress(HeadraceError):
        assert notices.result(20) == []
    assert notices.done()
    subscription.close()
