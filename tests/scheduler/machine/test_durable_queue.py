import threading

import headrace as hr
from tests.support.waiting import eventually


def test_offers_and_flows_with_one_key_share_one_item(app, everywhere):
    queue = app.queue("mail", payload=str, result=int, idempotency_key=lambda item: item)

    @queue.worker
    def send(address):
        everywhere.log.append(address)
        return len(address)

    @app.flow
    def campaign():
        return hr.each(["ada", "grace", "ada"], queue.process)

    first, second = (everywhere.client.offer(queue, "ada") for _ in range(2))
    assert (first.id, first.result(20)) == (second.id, 3)
    assert everywhere.execute(campaign) == [3, 5, 3]
    assert everywhere.log == ["ada", "grace"]


def test_an_item_that_exhausts_its_retries_stays_to_be_listed_and_retried(app, stage):
    queue = app.queue("mail", payload=str, retry=hr.Retry(attempts=2, initial=0))

    @queue.worker
    def send(address):
        stage.log.append(hr.context().attempt)
        return 1 / (len(stage.log) > 2)

    assert stage.failure(stage.client.offer(queue, "ada")).type == "ZeroDivisionError"
    (item,) = stage.client.runs(queue, "failed")
    item.retry()
    assert (item.result(20), stage.log, stage.client.runs(queue, "failed")) == (1, [1, 2, 3], [])


def test_a_worker_takes_its_concurrency_of_items_at_once(app, threaded):
    queue, go, inside = app.queue("mail", payload=int), threading.Event(), []

    @queue.worker(concurrency=2)
    def send(number):
        inside.append(number)
        threaded.log.append(len(inside))
        go.wait(20)
        inside.remove(number)

    runs = [threaded.client.offer(queue, number) for number in range(6)]
    eventually(lambda: len(inside) == 2)
    go.set()
    threaded.client.results(runs, 20)
    assert max(threaded.log) == 2
