from hashlib import sha256

import headrace as hr
from headrace.testing import Engine
from tests.support.files import Tools, fill


def test_a_reader_runs_again_after_its_writer_was_undone():
    tools, writes = Tools(), []

    @tools.app.action(tier="compensable", writes="note")
    def write() -> None:
        writes.append(None)
        fill(hr.context().workspace, {"note": str(len(writes))})

    @tools.app.flow
    def flow():
        write()
        seen = tools.read("note")
        with hr.after(seen):
            return [seen, tools.fail()]

    engine = Engine(tools.app)
    run = engine.start(flow)
    with engine.override(tools.fail, lambda: None):
        run.retry()
    assert run.result() == [{"note": "2"}, None]


def test_a_retry_makes_a_lost_file_again():
    tools = Tools()

    @tools.app.flow
    def flow():
        with hr.in_order():
            tools.write({"note": "text"})
            tools.fail()
            return tools.read("note")

    engine = Engine(tools.app)
    run = engine.start(flow)
    engine.connection.store.drop_blob(sha256(b"text").hexdigest())
    with engine.override(tools.fail, lambda: None):
        run.retry()
    assert run.result() == {"note": "text"}
