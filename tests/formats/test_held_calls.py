"""Store format 1 didn't count the calls that wait at a limit."""

import headrace as hr
from headrace import fleet_status
from headrace.testing import Engine
from headrace_broker.batch import Batch
from headrace_core import names
from headrace_core.messages import Acquire
from headrace_core.packing import pack
from headrace_core.records import NODE, unpack_node
from headrace_scheduler.machine.kinds.call import permits
from tests.core.records.test_format_1 import BLANK


def test_a_call_that_was_held_before_the_upgrade_is_counted_until_it_goes(monkeypatch):
    def held():
        return sum(row.held for row in fleet_status.queues(engine.connection))

    monkeypatch.setattr(permits, "Acquire", lambda *fields: Acquire(*fields[:-1]))
    app = hr.App("held")
    call = app.action(lambda: 1, name="call", limit=hr.Limit("api", rate=1, per=60))
    engine = Engine(app)
    _, run = engine.start(call), engine.start(call)
    store, record, batch = engine.connection.store, names.run_record(run.id), Batch()
    node = unpack_node(*store.pick(record, [f"{NODE}0"]))
    old = BLANK | {"state": "waiting", "reason": "limit", "name": node.wanted.semaphore.id, "task": node.task}
    batch.puts[record][f"{NODE}0"] = pack(list(old.values()))
    store.write(batch)
    assert held() == 0

    engine.restart()
    run.resume()
    assert held() == 1
    assert (run.result(), held()) == (1, 0)
