import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.files import Tools, fill


@pytest.fixture
def reading():
    tools = Tools()
    return tools.app, tools.app.flow(name="reading")(lambda: tools.read("a"))


def test_a_derived_id_follows_the_files(reading, tmp_path):
    app, flow = reading
    client = Engine(app).with_options(workspace=tmp_path, run_id=hr.DERIVED)
    runs = []
    for text in "121":
        fill(tmp_path, {"a": text})
        runs.append(client.start(flow))
    assert client.results(runs) == [{"a": text} for text in "121"]
    assert runs[0].id == runs[2].id


def test_a_key_with_other_files_is_a_conflict(reading, tmp_path):
    app, flow = reading
    client = Engine(app).with_options(workspace=tmp_path)
    fill(tmp_path, {"a": "1"})
    assert client.ensure("key", flow).id == client.ensure("key", flow).id
    fill(tmp_path, {"a": "2"})
    with pytest.raises(hr.HeadraceError, match="run_id_conflict"):
        client.ensure("key", flow)


@pytest.mark.parametrize("wants", ["glob", "read"])
def test_a_run_that_expects_files_needs_a_workspace_though_it_may_be_empty(wants, tmp_path):
    tools = Tools()
    flow = tools.app.flow(name="flow")(lambda: hr.glob("*.txt") if wants == "glob" else tools.read("a.txt"))
    engine = Engine(tools.app)
    with pytest.raises(hr.RunFailed, match="workspace_required"):
        engine.execute(flow)
    assert not engine.with_options(workspace=tmp_path).execute(flow)
