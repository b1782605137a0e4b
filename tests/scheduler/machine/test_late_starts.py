"""A start that reaches its key after a newer start's run has ended, as when its scheduler had died."""

import pytest

import headrace as hr
from headrace import testing
from headrace_broker.intake import creation
from headrace_core import names
from headrace_core.messages import Submission
from tests.support.audit import coordinator_records, indexed

DAY = 86400
RULES = {
    "debounce": {"debounce": hr.Debounce(2)},
    "follow": {"unique": hr.Unique(lambda: "page", "follow")},
    "replace": {"unique": hr.Unique(lambda: "page", "replace")},
}


def indexer(stage, **options):
    @stage.app.action(**options)
    def index(text: str) -> str:
        stage.log.append(text)
        return text

    return index


def arrive(stage, text, made):
    """Another client's start, which was made at the time `made` and is only now being read."""
    connection = stage.client.connection
    start = Submission("late", b"secret", "index", stage.app.values.encode({"text": text}), order=int(made * 1e6))
    connection.store.create([creation(start)])
    connection.wrote()
    return stage.client.get("late")


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("late", [7, 6 * DAY])
def test_it_shares_the_newer_run_and_does_not_undo_its_work(virtual, rule, late):
    index, made = indexer(virtual, **RULES[rule]), virtual.now() - 0.01
    newer = virtual.start(index, "new")
    virtual.client.advance(late)
    older = arrive(virtual, "old", made)
    assert (older.result(), older.id, virtual.log) == ("new", newer.id, ["new"])


def test_it_does_not_run_even_if_the_newer_run_is_gone(virtual):
    index, made = indexer(virtual, retention=0, **RULES["follow"]), virtual.now() - 0.01
    virtual.start(index, "new")
    virtual.client.advance(20)
    assert not virtual.client.runs(index)
    with pytest.raises(hr.HeadraceError, match="run_not_found"):
        arrive(virtual, "old", made).result()
    assert virtual.log == ["new"]


def test_it_does_not_run_after_a_still_newer_start_was_cancelled(virtual):
    index, made = indexer(virtual, **RULES["debounce"]), virtual.now() - 0.01
    virtual.execute(index, "new")
    virtual.start(index, "newest").cancel()
    assert (arrive(virtual, "old", made).result(), virtual.log) == ("new", ["new"])


def test_a_fresh_start_runs_even_if_its_clock_is_behind(virtual):
    virtual.execute(indexer(virtual, **RULES["follow"]), "first")
    assert arrive(virtual, "second", virtual.now() - 0.1).result() == "second"


def test_a_start_that_asked_to_wait_runs(virtual):
    index = indexer(virtual, **RULES["follow"])
    delayed = virtual.start(index, "later", delay=10)
    virtual.execute(index, "now")
    assert delayed.result() == "later"


def test_the_key_is_forgotten_once_its_last_run_has_passed_the_retention(virtual, monkeypatch):
    monkeypatch.setattr(testing, "_FOR_EVER", 7 * DAY)
    index, engine = indexer(virtual, **RULES["debounce"]), virtual.client
    for _ in range(2):
        virtual.execute(index, "new")
        engine.restart()
        engine.advance(4 * DAY)
        assert coordinator_records(engine.connection.store, "key:")
    engine.advance(4 * DAY)
    assert not coordinator_records(engine.connection.store, "key:")
    assert not indexed(engine.connection.store, names.USED_KEYS)
