"""`@app.batch`: many callers' items in one attempt."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_core import names
from tests.support.stage import PATIENCE, refusal
from tests.support.waiting import eventually


class Note:
    def __init__(self, text):
        self.text = text


def read_note(text):
    if text.startswith("outdated"):
        raise ValueError("this worker can't read it")
    return Note(text)


def doubler(stage, size=3, wait=10, one=lambda number: number * 2, **options):
    @stage.app.batch(size=size, wait=wait, **options)
    def double(numbers: list[int]) -> list[int | Exception]:
        stage.log.append(sorted(numbers))
        return [one(number) for number in numbers]

    return double


def start_all(stage, action, numbers):
    return stage.client.start_many(action, [{"numbers": number} for number in numbers])


def test_each_caller_gets_its_own_result(everywhere):
    runs = start_all(everywhere, doubler(everywhere, size=4, wait=60), range(12))
    assert everywhere.client.results(runs, PATIENCE) == [number * 2 for number in range(12)]
    assert [len(batch) for batch in everywhere.log] == [4, 4, 4]
    assert {run.id for run in everywhere.client.runs()} == {run.id for run in runs}


def test_a_batch_that_is_not_full_goes_once_its_first_item_has_waited(virtual):
    double, engine = doubler(virtual), virtual.client
    double.start(1)
    engine.advance(9)
    engine.restart()
    double.start(2)
    assert not virtual.log
    engine.advance(1.01)
    assert virtual.log == [[1, 2]]


def test_flows_children_and_starts_share_batches(stage):
    double = doubler(stage, size=5, wait=60)
    inner = stage.app.flow(lambda: double(4), name="inner")
    outer = stage.app.flow(lambda: [double(1), hr.each([2, 3], double), inner.child()], name="outer")
    assert stage.client.results([stage.start(outer), stage.start(double, 5)], PATIENCE) == [[2, [4, 6], 8], 10]
    assert [sorted(batch) for batch in stage.log] == [[1, 2, 3, 4, 5]]


@pytest.mark.parametrize("rule", [{"unique": hr.Unique()}, {"debounce": hr.Debounce(1, lambda numbers: numbers)}])
def test_starts_are_merged_before_they_are_batched(virtual, rule):
    assert virtual.client.results(start_all(virtual, doubler(virtual, **rule), [1, 2, 1])) == [2, 4, 2]
    assert virtual.log == [[1, 2]]


def test_ticks_are_items_too(app):
    double = app.batch(lambda numbers: numbers, name="double", wait=90)
    app.schedule("often", double, cron="* * * * *", kwargs=lambda tick: {"numbers": tick.minute}, overlap="allow")
    with Engine(app, now=datetime(2030, 1, 1, 0, 0, 30, tzinfo=UTC)) as engine:
        engine.advance(130)
        assert engine.calls(double) == [{"numbers": [1, 2]}]


def test_only_items_with_one_key_go_together(virtual):
    virtual.client.results(start_all(virtual, doubler(virtual, key=lambda number: number % 2), range(5)))
    assert sorted(virtual.log) == [[0, 2, 4], [1, 3]]


def test_an_exception_in_its_place_fails_one_item(stage):
    good, bad = start_all(stage, doubler(stage, 2, one=lambda number: number or KeyError("zero")), [1, 0])
    assert (good.result(PATIENCE), stage.failure(bad).type) == (1, "KeyError")


@pytest.mark.parametrize(("error", "policy"), [(OSError(), hr.Retry()), (hr.RetryAfter(1), None)])
def test_an_item_is_retried_by_itself_among_other_items(virtual, error, policy):
    double = doubler(virtual, 2, one=lambda n: error if n == 2 and len(virtual.log) == 1 else n, retry=policy)
    runs = start_all(virtual, double, [1, 2])
    virtual.client.advance(2)
    assert virtual.client.results([*runs, double.start(3)]) == [1, 2, 3]
    assert virtual.log == [[1, 2], [2, 3]]
    assert [run.nodes()[0].attempts for run in runs] == [1, 2]


def test_a_function_that_raises_fails_every_item(virtual):
    runs = start_all(virtual, doubler(virtual, 2, one=lambda number: 1 // 0, retry=hr.Retry(attempts=2)), [1, 2])
    assert [virtual.failure(run).type for run in runs] == ["ZeroDivisionError"] * 2
    assert virtual.log == [[1, 2], [1, 2]]


def test_a_batch_that_is_declared_to_return_nothing_gives_each_item_none(virtual):
    @virtual.app.batch(size=2)
    def insert(numbers: list[int]) -> None:
        virtual.log.append(numbers)

    assert virtual.client.results(start_all(virtual, insert, [1, 2])) == [None, None]
    assert insert(3) is None
    assert virtual.log == [[1, 2], [3]]


@pytest.mark.parametrize("returned", [[1], [1, 2, 3], None, {1, 2}, "ab"])
def test_a_result_of_the_wrong_length_fails_every_item(virtual, returned):
    wrong = virtual.app.batch(lambda numbers: returned, name="wrong", size=2, retry=hr.Retry())
    assert [virtual.failure(run).code for run in start_all(virtual, wrong, [1, 2])] == ["batch_length_mismatch"] * 2
    assert virtual.client.calls(wrong) == 1


def test_an_item_or_a_result_of_the_wrong_type_fails_alone(virtual):
    double = doubler(virtual, one=lambda number: number or "zero")
    planned = virtual.app.flow(lambda: double(hr.apply(lambda: "text")), name="planned")
    bad_item, bad_result, good = virtual.start(planned), double.start(0), double.start(1)
    assert [virtual.failure(run).code for run in (bad_item, bad_result)] == ["invalid_payload", "invalid_result"]
    assert (good.result(), virtual.log) == (1, [[0, 1]])
    assert virtual.failure(virtual.start(planned)).code == "invalid_payload"
    assert refusal(double.start, [1]) == "invalid_payload"


def test_a_caller_that_leaves_takes_its_waiting_item_along(virtual):
    double = doubler(virtual, 4)
    cancelled, paused, staying = start_all(virtual, double, [1, 2, 3])
    cancelled.cancel()
    paused.pause()
    assert staying.result() == 6
    paused.resume()
    assert (paused.result(), virtual.log) == (4, [[3], [2]])


def test_cancelling_one_caller_does_not_stop_the_attempt(virtual):
    def one(number):
        runs[0].cancel()
        return number, hr.context().cancelled

    seen = virtual.app.batch(lambda numbers: [one(number) for number in numbers], name="seen")
    runs = start_all(virtual, seen, [1, 2])
    assert runs[1].result() == (2, False)
    assert virtual.cancelled(runs[0])


def test_a_timeout_counts_against_each_item(virtual):
    double = doubler(
        virtual, 2, one=lambda n: virtual.take(3 * (len(virtual.log) == 1)) or n, timeout=5, retry=hr.Retry()
    )
    assert virtual.client.results(start_all(virtual, double, [1, 2])) == [1, 2]
    assert virtual.log == [[1, 2], [1, 2]]


def test_a_limit_counts_batches(virtual):
    limit = hr.Limit("api", rate=1, per=5, key=lambda number: number < 10)
    runs = start_all(virtual, doubler(virtual, 2, limit=limit), [1, 11, 2, 12, 3, 4])
    assert len(virtual.log) == 2
    virtual.client.results(runs)
    assert sorted(virtual.log) == [[1, 2], [3, 4], [11, 12]]


def test_each_item_is_cached_by_itself(virtual):
    @virtual.app.batch(cache=True)
    def negate(numbers: list[int]) -> list[int]:
        return [-number for number in numbers]

    virtual.client.results(start_all(virtual, negate, [1, 2]))
    assert virtual.client.results(start_all(virtual, negate, [2, 3, 1])) == [-2, -3, -1]
    assert virtual.client.calls(negate) == [{"numbers": [1, 2]}, {"numbers": [3]}]


def test_large_items_and_results_travel_through_an_async_batch(stage):
    @stage.app.batch(size=4, wait=60)
    async def shout(texts: list[str]) -> list[str]:
        await asyncio.sleep(0)
        return [text.upper() for text in texts]

    texts = ["a" * 200_000, "b" * 40_000, "c" * 40_000, "d"]
    runs = [stage.start(shout, text) for text in texts]
    assert stage.client.results(runs, PATIENCE) == [text.upper() for text in texts]
    assert asyncio.run(shout.acall("x")) == "X"


def test_a_batch_leaves_no_record(virtual):
    double = doubler(virtual, one=lambda number: virtual.log.append(hr.context().run_id) or number)
    virtual.execute(double, 1)
    store = virtual.client.connection.store
    assert store.load([names.run_record(virtual.log[1])]) == [{}]
    assert not store.scan(names.TOMBSTONES, -math.inf, math.inf, 1)


def test_outside_a_flow_a_call_takes_one_item(virtual):
    double = doubler(virtual, one=lambda number: number * 2 or KeyError())
    assert (double(2), double.fn([1, 2])) == (4, [2, 4])
    with pytest.raises(KeyError):
        double(0)


@pytest.mark.parametrize(
    "options",
    [
        {"tier": "irreversible"},
        {"tier": "compensable"},
        {"idempotency_key": True},
        {"writes": "out.txt"},
        {"size": 0},
        {"size": 10_001},
        {"wait": -1},
        {"key": "name"},
    ],
)
def test_wrong_declarations_are_refused(virtual, options):
    assert refusal(doubler, virtual, **options) == "invalid_declaration"


def test_a_function_of_two_parameters_is_refused(app):
    assert refusal(app.batch, lambda items, more: items, name="two") == "invalid_declaration"


def test_an_async_flow_awaits_items_and_shared_runs(virtual):
    double = doubler(virtual, one=lambda number: number * 2 or KeyError())
    shared = virtual.step("shared", unique=hr.Unique())

    @virtual.app.flow
    async def both() -> list:
        results = await asyncio.gather(*map(double.acall, range(3)), shared.acall(), return_exceptions=True)
        return [isinstance(results[0], KeyError), *results[1:]]

    assert virtual.execute(both) == [True, 2, 4, "shared"]
    assert virtual.client.calls(double) == 1


def test_an_item_that_loses_a_race_leaves_its_batch(virtual):
    double = doubler(virtual)
    race = virtual.app.flow(lambda: hr.first(lambda: double(1), lambda: hr.sleep(1)), name="race")
    assert (virtual.execute(race), virtual.execute(double, 2), virtual.log) == (None, 4, [[2]])


@pytest.mark.parametrize("cancelled", [[0], [0, 1, 2]])
def test_items_that_are_cancelled_while_their_batch_is_queued_are_left_out(stage, cancelled):
    double = doubler(stage)
    stage.client.pause_queue("default")
    runs = start_all(stage, double, range(3))
    eventually(lambda: stage.client.connection.store.subqueues(), PATIENCE)
    for number in cancelled:
        runs[number].cancel()
        assert stage.cancelled(runs[number])
    stage.client.resume_queue("default")
    rest = [number for number in range(3) if number not in cancelled]
    assert stage.client.results([runs[number] for number in rest], PATIENCE) == [number * 2 for number in rest]
    assert stage.log == ([rest] if rest else [])


@pytest.mark.parametrize("raises", [True, False])
def test_a_failure_shows_no_caller_the_secrets_of_another(virtual, caplog, raises):
    @virtual.app.batch(size=2)
    def sign_in(logins: list[dict]) -> list[int | Exception]:
        error = ValueError("refused " + " ".join(sorted(login.pop("password") for login in logins)))
        if raises:
            raise error
        return [error, error]

    runs = virtual.client.start_many(sign_in, [{"logins": {"password": text}} for text in ("hunter22", "sesame99")])
    failures = [virtual.failure(run) for run in runs]
    assert [failure.message for failure in failures] == ["refused *** ***"] * 2
    shown = repr(failures) + caplog.text
    assert "hunter22" not in shown
    assert "sesame99" not in shown


def test_a_queued_batch_leaves_out_items_that_are_paused_or_past_their_deadline(virtual):
    double, engine = doubler(virtual), virtual.client
    engine.pause_queue("default")
    late, paused, plain = virtual.start(double, 1, deadline=5), double.start(2), double.start(3)
    paused.pause()
    engine.advance(6)
    engine.resume_queue("default")
    assert (virtual.failure(late).code, plain.result()) == ("deadline_exceeded", 6)
    engine.advance(60)
    assert virtual.log == [[3]]
    paused.resume()
    assert paused.result() == 4


def test_the_cleanup_of_a_paused_and_cancelled_flow_can_use_a_batch(virtual):
    double = doubler(virtual)

    @virtual.app.flow
    async def tidy() -> None:
        try:
            await hr.sleep(1000)
        finally:
            await double.acall(1)

    run = virtual.start(tidy)
    run.pause()
    run.cancel()
    assert virtual.cancelled(run)
    assert virtual.log == [[1]]


@pytest.mark.parametrize("how", ["item", "raise", "timeout", "run"])
def test_a_start_happens_once_although_its_item_is_tried_again(virtual, how):
    sent = []
    notify = virtual.app.action(lambda number: sent.append(number), name="notify")
    retry = None if how == "run" else hr.Retry(attempts=2, initial=5, jitter=0)

    @virtual.app.batch(size=2, wait=10, timeout=3, retry=retry)
    def double(numbers: list[int]) -> list[int | Exception]:
        virtual.log.append(numbers)
        for index, number in enumerate(numbers):
            with hr.context().item(index):
                notify.start(number)
        if virtual.log[1:]:
            return [2 * number for number in numbers]
        if how == "raise":
            raise OSError
        virtual.take(4 * (how == "timeout"))
        return [OSError(), 4]

    engine, first = virtual.client, start_all(virtual, double, [1, 2])
    engine.advance(9)
    if how == "run":
        first[0].retry()
    again = double.start(2)  # It is equal to an earlier item, and must get a start of its own.
    assert engine.results([*first, again]) == [2, 4, 4]
    engine.advance(1)
    assert sorted(sent) == [1, 2, 2]


@pytest.mark.parametrize("started_first", [False, True])
@pytest.mark.parametrize("how", ["item", "raise", "run"])
def test_equal_starts_happen_once_for_each_item_that_they_are_made_for(virtual, how, started_first):
    sent = []
    notify = virtual.app.action(lambda: sent.append(1), name="notify")

    @virtual.app.batch(size=2, wait=0, retry=None if how == "run" else hr.Retry(attempts=2))
    def work(numbers: list[int]) -> list[int | Exception]:
        virtual.log.append(numbers)
        fails = len(virtual.log) == 1
        for index in range(1 if fails and not started_first else len(numbers)):
            with hr.context().item(index):
                notify.start()
        if fails and how != "item":
            raise OSError
        return [7, OSError()] if fails else numbers

    runs = start_all(virtual, work, [7, 7])
    for run in runs if how == "run" else ():
        virtual.failure(run)
        run.retry()
    assert virtual.client.results(runs) == [7, 7]
    assert virtual.log[0] == [7, 7]
    assert sent == [1, 1]


@pytest.mark.parametrize("count", [1, 3])
def test_a_start_that_names_no_item_is_refused_at_once(virtual, count):
    sent = []
    notify = virtual.app.action(lambda number: sent.append(number), name="notify")
    for run in start_all(virtual, doubler(virtual, one=notify.start), range(count)):
        failure = virtual.failure(run)
        assert (failure.code, "with hr.context().item(index):" in failure.message) == ("ambiguous_start", True)
        assert "directly rather than in `transaction.on_commit`" in failure.message
    assert sent == []


@pytest.mark.parametrize("way", ["run_id", "derived", "ensure", "idempotency_key"])
def test_a_start_with_an_id_or_a_key_needs_no_item(virtual, way):
    sent, options = [], {"idempotency_key": lambda number: str(number)} if way == "idempotency_key" else {}
    send = virtual.app.action(lambda number: sent.append(number), name="send")
    notify = virtual.app.flow(lambda number: send(number), name="notify", **options)

    def one(number):
        if way == "ensure":
            virtual.app.client.ensure(number, notify, number)
        else:
            notify.with_options(run_id={"run_id": f"n{number}", "derived": hr.DERIVED}.get(way)).start(number)
        return number // (len(virtual.log) - 1)

    virtual.client.results(start_all(virtual, doubler(virtual, wait=0, one=one, retry=hr.Retry()), range(3)))
    assert sorted(sent) == [0, 1, 2]


@pytest.mark.parametrize("options", [{"unique": hr.Unique()}, {"debounce": hr.Debounce(1)}], ids=["unique", "debounce"])
def test_a_retried_items_unique_or_debounced_start_is_not_taken_for_an_earlier_items(virtual, options):
    rows, indexed = [], []
    reindex = virtual.app.action(lambda: indexed.append(list(rows)), name="reindex", **options)

    def insert(number):
        if number == 2 and len(virtual.log) == 1:
            return OSError()
        rows.append(number)
        reindex.start()
        return number

    runs = start_all(virtual, doubler(virtual, size=2, one=insert, retry=hr.Retry(initial=30)), [1, 2])
    assert virtual.client.results(runs) == [1, 2]
    virtual.client.advance(5)
    assert indexed == [[1], [1, 2]]


def test_a_start_in_a_thread_pool_belongs_to_the_item_that_it_was_submitted_for(threaded):
    notify = threaded.app.action(lambda: None, name="notify")

    @threaded.app.batch(size=2, wait=0.05, retry=hr.Retry(initial=0.001))
    def work(numbers: list[int]) -> list[str | Exception]:
        started = []
        with ThreadPoolExecutor(2) as pool:
            for index in range(len(numbers)):
                with hr.context().item(index):
                    started.append(pool.submit(notify.start))
        threaded.log.append(ids := [each.result().id for each in started])
        return ids if threaded.log[1:] else [*ids[:-1], OSError()]

    ids = threaded.client.results(start_all(threaded, work, [7, 7]), PATIENCE)
    assert len(set(ids)) == 2
    assert {id for attempt in threaded.log for id in attempt} == set(ids)


def test_only_an_item_of_a_batch_can_be_named(virtual):
    def name(index):
        with hr.context().item(index):
            return index

    runs = [virtual.start(doubler(virtual, one=name), 1), virtual.start(virtual.app.action(name), 0)]
    assert [virtual.failure(run).code for run in runs] == ["invalid_usage"] * 2


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("padding", [0, 40_000, 100_000])
def test_an_item_that_cannot_be_decoded_fails_alone(virtual, padding, cache):
    virtual.app.codec(Note, lambda note: note.text, read_note)

    @virtual.app.batch(size=3, cache=cache)
    def lengths(notes: list[Note]) -> list[int]:
        return [len(note.text) for note in notes]

    runs = [virtual.start(lengths, Note(text + " " * padding)) for text in ("a", "outdated", "ccc")]
    assert "Note" in virtual.failure(runs[1]).message
    assert virtual.client.results(runs[::2]) == [1 + padding, 3 + padding]
