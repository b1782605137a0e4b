import errno
import sys

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker import folders
from tests.support.stage import refusal


def test_there_is_no_context_outside_an_attempt():
    action = hr.App("plain").action(lambda: hr.context(), name="look")
    assert refusal(action) == "outside_action"


def test_giving_up_on_a_result_is_a_timeout_with_a_code():
    app = hr.App("waiting")
    gate = app.flow(lambda: hr.wait_for("go"), name="gate")
    with pytest.raises(TimeoutError, match="result_timed_out"):
        Engine(app).start(gate).result(timeout=5)


def test_a_file_that_cannot_be_read_starts_no_run(tmp_path, monkeypatch):
    def forbidden(place, path):  # permissions don't stop root
        raise PermissionError(errno.EACCES, "Permission denied", str(place))

    app = hr.App("reading")
    read = app.action(lambda: None, name="read", reads="private.txt")
    (tmp_path / "private.txt").touch()
    monkeypatch.setattr(folders, "measure", forbidden)
    engine = Engine(app)
    with pytest.raises(hr.HeadraceError, match=r"private\.txt.*Permission denied.*upload_failed"):
        engine.with_options(workspace=tmp_path).start(read)
    assert engine.runs() == []


def test_blobs_at_a_url_need_that_url_and_their_extra(tmp_path, monkeypatch):
    url, blobs = f"sqlite:///{tmp_path / 'store.db'}", str(tmp_path / "blobs")
    app = hr.App("large", blobs=blobs)
    large = app.action(lambda: bytes(100_000), name="large")
    with app.serve(url) as client:
        run = client.start(large)
        assert len(run.result(20)) == 100_000
    with hr.connect(url, app="large") as client:
        assert refusal(client.get(run.id).result) == "blobs_unavailable"
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(hr.HeadraceError, match=r"`blobs` extra.*blobs_unavailable"):
        hr.connect(url, app="large", blobs=blobs).get(run.id).result()
