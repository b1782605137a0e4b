"""Lost workers, and messages, records and blobs that aren't what was written."""

import msgspec
import pytest

import headrace as hr
from headrace.runs.snapshot import Snapshot
from headrace_broker import fleet
from headrace_broker.batch import Batch, Report
from headrace_broker.shards.store import shards_of
from headrace_core import names
from headrace_core.messages import Signal, Started, unpack_task
from headrace_core.packing import pack
from headrace_core.records import GRAPH, HEADER
from headrace_core.values import blobs_in
from headrace_scheduler.machine import rounds
from headrace_scheduler.machine.kinds.call import attempts
from tests.support.stage import refusal
from tests.support.waiting import eventually

BULK = "x" * 70_000


def send(stage, inbox, data):
    batch = Batch()
    batch.sends[inbox].append(data)
    stage.client.connection.store.write(batch)


def intercept(stage, run):
    """Claim a paused run's next task before the engine's own worker can, and say that it has started."""
    connection, store = stage.client.connection, stage.client.connection.store
    connection._attempting = True
    run.resume()
    store.renew("worker-other", 1000, fleet.advertise("worker"))
    (task,) = map(unpack_task, store.claimer("worker-other", list(store.subqueues())).claim(1, 0))
    started = pack(Started(run.id, task.id, "worker-other"))
    store.report("worker-other", [Report(task.id, names.partition(run.id), started, final=False)])
    return task


def start_paused(stage, flow):
    run = stage.start(flow, delay=1)
    run.pause()
    stage.client.advance(1)
    return run


def lose(stage, run):
    task = intercept(stage, run)
    stage.client.connection.store.renew("worker-other", 0)
    fleet.bury(stage.client.connection.store, "worker-other")
    run.pause()
    stage.client.connection._attempting = False
    return task


@pytest.mark.parametrize("options", [{}, {"tier": "compensable"}, {"tier": "irreversible", "idempotency_key": True}])
def test_a_task_lost_with_its_worker_runs_again(virtual, options):
    run = start_paused(virtual, virtual.step("work", **options))
    lose(virtual, run)
    run.resume()
    assert (run.result(20), run.nodes()[0].attempts) == ("work", 2)


def test_a_task_that_keeps_losing_its_worker_runs_alone_and_then_fails(app, virtual):
    work = virtual.step("work")
    run = start_paused(virtual, app.flow(lambda: hr.catch(work, lambda failure: failure.code), name="guarded"))
    assert [lose(virtual, run).losses for _ in range(3)] == [0, 1, 2]
    run.resume()
    assert run.result(20) == "worker_lost"


def test_a_keyless_irreversible_task_lost_with_its_worker_never_runs_again(virtual):
    run = start_paused(virtual, virtual.step("launch", tier="irreversible"))
    lose(virtual, run)
    assert (virtual.failure(run).code, virtual.log) == ("outcome_unknown", [])


@pytest.mark.parametrize(("tier", "code"), [("sealed", "damaged_message"), ("irreversible", "outcome_unknown")])
def test_a_damaged_report_fails_its_node(virtual, tier, code):
    run = start_paused(virtual, virtual.step("work", tier=tier))
    task = intercept(virtual, run)
    damaged = msgspec.msgpack.encode([1, run.id, task.id, None])
    virtual.client.connection.store.report("worker-other", [Report(task.id, names.partition(run.id), damaged)])
    assert virtual.failure(run).code == code


def test_unreadable_messages_hold_nothing_up_and_newer_ones_are_kept(stage):
    work, newer = stage.step("work"), msgspec.msgpack.encode([99, "run"])
    for data in (b"\xc1", b"", msgspec.msgpack.encode([1, 2, 3]), msgspec.msgpack.encode([0, "run", b""]), newer):
        send(stage, names.partition("mine"), data)
    assert stage.execute(work, run_id="mine") == "work"
    shards = shards_of(stage.client.connection.store)
    eventually(lambda: [data for shard in shards for data in shard.load([names.PARKED])[0].values()] == [newer])


def test_a_damaged_record_ends_its_run_and_its_children_for_good(app, stage):
    inner = app.flow(lambda: hr.wait_for("go"), name="inner")
    run = stage.start(app.flow(lambda: inner.child(), name="outer"))
    child = stage.client.get(stage.waits(run, "child")[0].name)
    batch = Batch()
    batch.puts[names.run_record(run.id)][GRAPH] = b"\x01"
    stage.client.connection.store.write(batch)
    run.pause()
    assert (stage.failure(run).code, refusal(run.retry)) == ("damaged_record", "not_retryable")
    assert stage.cancelled(child)


@pytest.mark.parametrize("tier", ["sealed", "irreversible"])
def test_a_retry_makes_a_lost_result_again_if_it_may(app, stage, tier):
    @app.action(tier=tier)
    def make() -> list[str]:
        stage.log.append("make")
        return [BULK, "y"]

    done = stage.step("done")

    @app.flow
    def pipeline():
        items = hr.branch(True, then=make)
        with hr.after(done(items)):
            go = hr.wait_for("go")
        return hr.each(items, lambda item: hr.apply(lambda text, _: len(text), item, go))

    run = stage.start(pipeline)
    stage.waits(run, "signal")
    eventually(lambda: sum(node.kind == "apply" for node in run.nodes()) == 2)  # The legs have stored their items.
    for row in Snapshot(stage.client.connection, run.id).rows:
        for digest, _ in blobs_in(row.value):
            stage.client.connection.store.drop_blob(digest)
    run.signal("go")
    assert stage.failure(run).code == "blob_missing"
    run.retry()
    if tier == "irreversible":
        assert (stage.failure(run).code, stage.log) == ("blob_missing", ["make", "done"])
    else:
        assert (run.result(20), stage.log) == ([70_000, 1], ["make", "done", "make"])


@pytest.mark.parametrize(("module", "name"), [(attempts, "succeed"), (rounds, "_conclude")])
def test_a_fault_of_the_schedulers_own_ends_one_run_and_frees_its_limit(virtual, monkeypatch, module, name):
    work = virtual.step("work", limit=hr.Limit("api", concurrency=1))
    with monkeypatch.context() as patch:
        patch.setattr(module, name, lambda *_: 1 / 0)
        run = virtual.start(work)
    assert (virtual.failure(run).code, virtual.execute(work)) == ("internal_error", "work")


def overwrite(stage, run, field, change):
    """Gives what the field had."""
    store, batch = stage.client.connection.store, Batch()
    (old,) = store.read([names.run_record(run.id)], field)
    batch.puts[names.run_record(run.id)][field] = change(old)
    store.write(batch)
    return old


def test_a_run_with_a_damaged_header_fails_and_spoils_no_list(app, virtual):
    flow = app.flow(lambda: hr.wait_for("go"), name="waiting")
    run, other = virtual.start(flow, tags="t"), virtual.start(flow, tags="t")
    overwrite(virtual, run, HEADER, lambda _: b"\x01")
    assert [listed.id for listed in virtual.client.runs(tag="t")] == [other.id]
    run.pause(), other.signal("go")
    assert virtual.failure(run).code == "damaged_record"
    assert [listed.id for listed in virtual.client.runs(state="failed", tag="t")] == [run.id]


@pytest.mark.parametrize("virtual", ["engine"], indirect=True)  # a forgetful one would take the run up for ever
def test_a_run_with_an_unknown_op_keeps_its_events_for_a_newer_scheduler(app, virtual):
    def with_a_new_op(data):
        graph = msgspec.msgpack.decode(data)
        graph[0][0][1] = [99]
        return pack(graph)

    run = virtual.start(app.flow(lambda: hr.wait_for("number", int), name="waiting"))
    known = overwrite(virtual, run, GRAPH, with_a_new_op)
    send(virtual, names.partition(run.id), pack(Signal(run.id, "", "request", "number", "", pack(7))))
    virtual.client.advance(60)
    assert refusal(run.nodes) == "store_too_new"
    overwrite(virtual, run, GRAPH, lambda _: known)
    virtual.client.restart()
    assert run.result(20) == 7
