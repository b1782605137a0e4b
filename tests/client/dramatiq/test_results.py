"""`get_result`, on Dramatiq's Redis backend."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dramatiq
import pytest
from dramatiq.results import ResultFailure, ResultMissing, Results, ResultTimeout
from dramatiq.results.backends import RedisBackend

import headrace as hr
from tests.client.dramatiq.serving import WAIT, run_of
from tests.support.waiting import eventually


@pytest.mark.parametrize("names_its_run", [True, False], ids=["sent", "held by a group"])
def test_a_retried_dead_letter_no_longer_gives_its_old_failure(broker, serve, own_redis, names_its_run):
    broker.add_middleware(Results(backend=(backend := RedisBackend(url=own_redis.url))))
    tries, may_end = [], threading.Event()

    @dramatiq.actor(store_results=True, max_retries=0)
    def fragile():
        tries.append(None)
        assert len(tries) > 1
        return may_end.wait(20)

    run = run_of(serve(), sent := broker.enqueue(held := fragile.message()))
    message = sent if names_its_run else held
    with pytest.raises(ResultFailure):
        message.get_result(block=True, timeout=WAIT)
    eventually(lambda: run.status().state == "failed")
    run.retry()
    with pytest.raises(ResultMissing):
        message.get_result(backend=backend)
    with pytest.raises(ResultTimeout):
        message.get_result(block=True, timeout=50)
    may_end.set()
    assert message.get_result(block=True, timeout=WAIT) is True


@pytest.mark.parametrize("serve", ["headrace worker"], indirect=True)
def test_a_retry_that_ends_during_a_read_hides_the_old_failure_too(broker, serve, own_redis, monkeypatch):
    broker.add_middleware(Results(backend=RedisBackend(url=own_redis.url)))
    divisors = [1, 0]
    divide = dramatiq.actor(lambda: 6 // divisors.pop(), actor_name="divide", store_results=True, max_retries=0)
    run = run_of(serve(), message := divide.send())
    eventually(lambda: run.status().state == "failed")

    def retry_first(*_):
        run.retry()
        return not run.result(20)

    monkeypatch.setattr("headrace.dramatiq.results._is_being_retried", retry_first)
    assert message.get_result() == 6


@pytest.mark.parametrize("serve", ["headrace worker"], indirect=True)
def test_a_wait_may_outlast_the_backends_socket_timeout(broker, serve, own_redis, monkeypatch):
    monkeypatch.setattr("headrace.dramatiq.results._BLOCK_MILLISECONDS", 1000)
    broker.add_middleware(Results(backend=RedisBackend(url=f"{own_redis.url}?socket_timeout=2")))
    late = dramatiq.actor(lambda: "late", actor_name="late", store_results=True)
    serve()
    assert late.send_with_options(delay=2500).get_result(block=True, timeout=WAIT) == "late"


def test_results_that_are_read_in_order_share_round_trips(app, broker, own_redis, monkeypatch):
    monkeypatch.setattr("headrace.dramatiq.redis_backend.reads._FRESH_SECONDS", 60)
    broker.add_middleware(Results(backend=(backend := RedisBackend(url=own_redis.url))))
    actor = dramatiq.actor(lambda: None, actor_name="nothing", store_results=True)
    *messages, failed, missing = [actor.send() for _ in range(60)]
    workers = RedisBackend(client=backend.client)
    for n, message in enumerate(messages):
        workers.store_result(message, n, WAIT)
    workers.store_exception(failed, ValueError(), WAIT)
    before = backend.client.info("stats")["total_reads_processed"]
    assert [message.get_result() for message in messages] == list(range(58))
    assert backend.client.info("stats")["total_reads_processed"] - before < 10
    with pytest.raises(ResultFailure):
        failed.get_result()
    with pytest.raises(ResultMissing):
        missing.get_result()


def test_what_was_read_ahead_never_hides_a_later_state(broker, own_redis, monkeypatch):
    now = [1]
    monkeypatch.setattr("headrace.dramatiq.redis_backend.reads.monotonic", lambda: now[0])
    broker.add_middleware(Results(backend=(backend := RedisBackend(url=own_redis.url))))
    actor = dramatiq.actor(lambda: None, actor_name="nothing", store_results=True)
    workers = RedisBackend(client=backend.client)

    def read_ahead(store=workers.store_result, outcome="old", runs=1):
        first, second, third = (group := dramatiq.group([actor.message() for _ in range(3)])).children
        for _ in range(runs):
            group.run()
        for message in first, second:
            workers.store_result(message, "old", WAIT)
        store(third, outcome, WAIT)
        assert first.get_result() == second.get_result() == "old"
        return third

    def after(message, store=workers.store_result):
        store(message, "new", WAIT)
        with suppress(ResultMissing, ResultFailure):
            return message.get_result()

    seen = {"a retry": after(read_ahead(workers.store_exception, ValueError()))}
    seen["a write"] = after(read_ahead(), backend.store_result)
    seen["a deletion"] = after(
        read_ahead(), lambda message, *_: backend.client.delete(backend.build_message_key(message))
    )
    seen["an earlier send"] = after(read_ahead(runs=2))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(broker.enqueue, message := read_ahead()).result()
    seen["another thread's send"] = after(message)
    message = read_ahead()
    now[0] += 1
    seen["time"] = after(message)
    assert seen == dict.fromkeys(seen, "new") | {"a deletion": None}


@pytest.mark.parametrize("serve", ["headrace worker"], indirect=True)
def test_an_action_that_reads_a_dead_letters_failure_says_which_run_to_retry(app, broker, serve, own_redis):
    broker.add_middleware(Results(backend=RedisBackend(url=own_redis.url)))
    divisors, failures = [1, 0], []
    divide = dramatiq.actor(lambda: 6 // divisors.pop(), actor_name="divide", store_results=True, max_retries=0)

    @app.action
    def waits() -> int:
        try:
            return divide.send().get_result(block=True, timeout=WAIT)
        except ResultFailure as failure:
            failures.append((failure.orig_exc_type, failure.orig_exc_msg))
            raise

    client = serve()
    run = client.start(waits)
    for _ in range(2):
        with pytest.raises(hr.RunFailed) as failed:
            run.result(20)
        (letter,) = eventually(lambda: client.runs(flow="divide", state="failed"))
        assert f"retry that run first (`headrace retry {letter.id}`)" in str(failed.value)
        if len(failures) == 2:
            client.get(letter.id).retry()
        run.retry()
    assert run.result(20) == 6
    with pytest.raises(ZeroDivisionError) as original:
        _ = 6 // 0
    assert failures == [("ZeroDivisionError", str(original.value))] * 2


@pytest.mark.parametrize("serve", ["headrace worker"], indirect=True)
@pytest.mark.parametrize("place", [0, 1])
def test_an_action_that_waits_in_vain_for_a_pipeline_says_which_stage_to_retry(app, broker, serve, own_redis, place):
    broker.add_middleware(Results(backend=RedisBackend(url=own_redis.url)))
    divisors, timeouts = [1, 0], [WAIT, 50, 50]
    divide = dramatiq.actor(lambda n: n // divisors.pop(), actor_name="divide", max_retries=0)
    same = dramatiq.actor(lambda n: n, actor_name="same", store_results=True)

    def dead_letters():
        return client.runs(flow="divide", state="failed")

    @app.action
    def waits() -> int:
        stages = [same.message(6), divide.message()] if place else [divide.message(6)]
        pipe = dramatiq.pipeline([*stages, same.message()]).run()
        eventually(lambda: len(timeouts) == 1 or dead_letters())
        return pipe.get_result(block=True, timeout=timeouts.pop())

    client = serve()
    run = client.start(waits)
    for is_last in (False, True):
        with pytest.raises(hr.RunFailed) as failed:
            run.result(20)
        (letter,) = dead_letters()
        assert failed.value.failure.type.endswith("ResultTimeout")
        assert f"retry that run first (`headrace retry {letter.id}`)" in str(failed.value)
        if is_last:
            client.get(letter.id).retry()
        run.retry()
    assert run.result(20) == 6
