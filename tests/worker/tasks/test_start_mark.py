from headrace_broker import fleet
from headrace_broker.batch import Batch
from headrace_core import names, records
from headrace_core.messages import Done, Lost, Returned, Started
from tests.support.waiting import eventually


def test_a_marked_task_starts_only_after_its_mark_and_not_in_a_halted_run(gate, serve, scheduler, store):
    scheduler.requeue = False
    halt = Batch()
    halt.puts[names.run_record("halted")][records.HALT] = b"1"
    store.write(halt)
    serve()
    for run, role, ending in [("live", "call", Done), ("halted", "call", Returned), ("halted", "undo", Done)]:
        task = scheduler.send("step", run=run, marked=True, role=role)
        scheduler.hear(task, ending)
        assert [type(event) for event in scheduler.events[task.id]] == [Started, ending]


def test_a_late_result_is_dropped_unless_it_is_evidence(gate, serve, scheduler, store):
    worker = serve()
    plain, marked = (scheduler.send("step", {"slow": True}, marked=flag) for flag in (False, True))
    scheduler.hear(plain, Started), scheduler.hear(marked, Started)
    eventually(lambda: sum(attempt.announced for attempt in worker._claims.attempts.copy()) == 2)
    fleet.bury(store, worker.member)
    gate.set()
    worker.stop()
    worker.thread.join()
    scheduler.hear(marked, Done)
    assert [type(event) for event in scheduler.events[plain.id]] == [Started, Lost]
