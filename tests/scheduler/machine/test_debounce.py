"""`debounce=`: one run after a quiet period, with the last arguments."""

import headrace as hr
from tests.support.stage import PATIENCE


def saver(stage, *args, **options):
    @stage.app.action(debounce=hr.Debounce(*args, **options))
    def save(document: str, text: str) -> str:
        stage.log.append(text)
        return text

    return save


def test_a_burst_makes_one_run_with_the_last_arguments(everywhere):
    save = saver(everywhere, 0.5)
    runs = everywhere.client.start_many(save, [{"document": "a", "text": str(n)} for n in range(30)])
    assert everywhere.client.results(runs, PATIENCE) == ["29"] * 30
    assert everywhere.log == ["29"]
    assert len({run.id for run in runs}) == 1


def test_each_start_begins_the_period_again(virtual):
    save, engine = saver(virtual, 10), virtual.client
    for text in "abc":
        run = save.start("a", text)
        engine.advance(9)
    (wait,) = virtual.waits(run, "timer")
    assert (wait.name, round((wait.until - engine.now).total_seconds())) == ("debounce", 1)
    assert not virtual.log
    engine.advance(1.01)
    assert virtual.log == ["c"]


def test_max_wait_ends_a_stream_that_is_never_quiet(virtual):
    save, engine = saver(virtual, 10, max_wait=20), virtual.client
    for text in "abcdef":
        save.start("a", text)
        engine.advance(7)
    assert virtual.log == ["c", "f"]


def test_each_key_is_debounced_by_itself(virtual):
    save = saver(virtual, 10, key=lambda document: document)
    runs = [virtual.start(save, *given) for given in ("a1", "b2", "a3")]
    assert virtual.client.results(runs) == ["3", "2", "3"]


def test_a_start_during_the_run_makes_another_after_it(stage):
    @stage.app.flow(debounce=hr.Debounce(0.05))
    def publish(version: int) -> int:
        return hr.apply(lambda _: version, hr.wait_for("go"))

    first = stage.start(publish, 1)
    stage.take(0.06)
    stage.waits(first, "signal")
    second = stage.start(publish, 2)
    stage.take(0.06)
    assert stage.waits(second, "key")[0].name == first.id
    first.signal("go")
    second.signal("go")
    assert stage.client.results([first, second], PATIENCE) == [1, 2]


def test_a_start_after_a_cancellation_begins_afresh(virtual):
    save = saver(virtual, 10)
    cancelled = virtual.start(save, "a", "old")
    cancelled.cancel()
    assert virtual.execute(save, "a", "new") == "new"
    assert virtual.cancelled(cancelled)


def test_the_period_survives_a_restart(virtual):
    save = saver(virtual, 10)
    first = virtual.start(save, "a", "x" * 100_000)
    virtual.client.restart()
    virtual.start(save, "a", "y" * 100_000)
    virtual.client.restart()
    assert first.result() == "y" * 100_000


def test_calls_in_flows_get_the_result_of_the_run_that_serves_them(virtual):
    save = saver(virtual, 10)
    edit = virtual.app.flow(lambda text: save("a", text), name="edit")
    runs = [virtual.start(edit, "1"), virtual.start(save, "a", "2")]
    virtual.client.advance(1)
    runs.append(virtual.start(edit, "3"))
    assert virtual.client.results(runs) == ["3", "3", "3"]
    assert virtual.log == ["3"]


def test_without_a_key_one_tenants_start_does_not_take_the_place_of_anothers(virtual):
    save = saver(virtual, 10)
    starts = [("acme", "a1"), ("bakery", "b1"), (None, "own"), ("acme", "a2")]
    runs = [virtual.client.with_options(tenant=tenant).start(save, "notes", text) for tenant, text in starts]
    assert virtual.client.results(runs) == ["a2", "b1", "own", "a2"]
