import pytest

import headrace as hr
from headrace.runs.snapshot import Snapshot
from headrace.testing import Engine
from headrace.ui.diagram import draw
from headrace.ui.timeline import Axis

app = hr.App("drawing")


@app.action
def up(n: int) -> int:
    return n + 1


@app.action
def down(n: int) -> int:
    return n - 1


@app.action(tier="compensable")
def book(n: int) -> int:
    return n


@book.undo
def release(result, n: int) -> None: ...


@app.action
def refuse(n: int) -> int:
    raise ValueError(n)


@app.flow
def chain(alternate: bool) -> int:
    n = 0
    for step in range(200):
        n = (down if alternate and step % 2 else up)(n)
    return n


@app.flow
def rescued() -> int:
    return hr.catch(lambda: refuse(book(1)), lambda failure: down(up(0)))


@app.flow
def no_items() -> int:
    return hr.apply(len, hr.each(hr.apply(lambda n: [], up(0)), lambda n: down(n)))


@app.flow
def nap() -> int:
    with hr.in_order():
        up(0)
        hr.sleep(86400)
        return down(0)


def drawn(flow, *arguments):
    with Engine(app) as engine:
        run = engine.start(flow, *arguments)
        snapshot = Snapshot(engine.connection, run.id)
        return draw(snapshot.graph.nodes, snapshot.steps, engine.connection.store.now()).tiles


@pytest.mark.parametrize(("alternate", "sizes"), [(False, [200]), (True, [100, 100])])
def test_a_long_chain_folds(alternate, sizes):
    assert [len(tile.rows) for tile in drawn(chain, alternate)] == sizes


def test_a_handler_follows_what_it_guards_and_undone_work_is_marked():
    tiles = drawn(rescued)
    assert [(tile.title, tile.condition) for tile in tiles] == [
        ("book", ""),
        ("refuse", ""),
        ("up", "on failure"),
        ("down", ""),
    ]
    assert [tile.fold.after for tile in tiles] == [set(), {0}, {1}, {2}]
    assert (tiles[0].caption, tiles[0].tier, tiles[1].mark) == ("undone", "compensable", "failed")


def test_a_leg_that_never_opened_is_not_left_pending():
    assert [tile.mark for tile in drawn(no_items) if tile.title == "down"] == ["skipped"]


def test_a_long_wait_does_not_flatten_the_timeline():
    with Engine(app) as engine:
        run = engine.start(nap)
        engine.advance(86400)
        rows = Snapshot(engine.connection, run.id).steps
    start = rows[1].started
    rows[0].ready, rows[2].ended = start - 2, start + 86402
    axis = Axis(rows, start + 90000)
    assert [axis.at(start + offset) for offset in (-2, 0, 86400, 86402)] == pytest.approx([0, 40, 60, 100], abs=1)
