import math
import os
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker.batch import Batch
from headrace_broker.cache import ENTRIES
from headrace_core import names
from headrace_core.messages import Submission
from headrace_core.records import CODE
from headrace_scheduler.preview import cache_hits
from tests.support.caching import cache_of, computed, finish, key_of, outcome, versions, why
from tests.support.codes.logged import logged_codes


@dataclass
class Receipt:
    lines: tuple[Decimal, ...]
    when: datetime


def echo(value):
    return value


def held(client):
    return sum(usage.entries for usage in cache_of(client).usage().values())


def test_values_that_python_calls_equal_have_keys_of_their_own(app, serve):
    show = app.action(lambda value: repr(value), name="show", cache=True)
    values = [1, 1.0, True, 0.0, -0.0, (1,), [1], {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    with serve(app) as client:
        for state in ("ran", "hit"):
            assert [outcome(client, show, value) for value in values] == [(repr(value), state) for value in values]


def test_the_spelling_of_a_call_and_the_order_of_a_set_do_not_matter(app, engine):
    @app.action(cache=True)
    def add(a, b, tags=frozenset()):
        return a + b

    @app.flow
    def planned():
        return add(tags={8, 0}, b=2, a=hr.apply(abs, -1))

    finish(engine, add, 1, 2, {0, 8})
    assert outcome(engine, add, b=2, tags={8, 0}, a=1) == outcome(engine, planned) == (3, "hit")


def test_types_survive_a_hit(app, serve):
    action = app.action(echo, cache=True)
    value = [Receipt((Decimal("1.10"),), datetime(2020, 1, 1, tzinfo=UTC)), {1: b"x"}, 2**80, math.nan, frozenset([1])]
    with serve(app) as client:
        finish(client, action, value)
        assert repr(outcome(client, action, value)) == repr((value, "hit"))


def test_why_names_the_argument_however_long_ago_the_result_was_computed(app, engine):
    @app.action(cache=True)
    def tax(amount, rate):
        return amount * rate

    for _ in range(30):
        finish(engine, tax, 10, 1)
        engine.advance(1)
    assert why(finish(engine, tax, 10, 2)).splitlines()[1:] == ["argument `rate` differs (now 2)"]


@pytest.mark.parametrize(
    ("build", "source"),
    [
        (lambda make, use, n: use(make(n), make(0)), "root.make"),
        (lambda make, use, n: use({"deep": [make(n)[1]]}), "root.make"),
        (lambda make, use, n: use(hr.apply(sum, make(n))), "root.make"),
        (lambda make, use, n: hr.each(make(n), use), "root.make"),
        (lambda make, use, n: use(hr.each([0, n], make)), "root.each[1].make"),
        (lambda make, use, n: use(n, make(0)), ""),
        (lambda make, use, n: hr.each([n], use), ""),
    ],
)
def test_why_names_the_node_that_an_argument_came_from(app, engine, build, source):
    make = app.action(lambda n: [0, n], name="make", cache=True)
    use = app.action(lambda value, other=None: 1, name="use", cache=True)

    @app.flow
    def pipeline(n):
        return build(make, use, n)

    finish(engine, pipeline, 1)
    engine.advance(1)
    run = finish(engine, pipeline, 2)
    last = [node.id for node in run.nodes() if node.action == "use"][-1]
    (reason,) = run.why(last)[1:]
    assert re.fullmatch(r"argument `value` differs \(now .+\)(.*)", reason)[1] == (
        source and f": it comes from {source}"
    )
    if source:
        assert run.why(source)[1:] == ["argument `n` differs (now 2)"]


def test_failures_are_not_cached(app, serve, tmp_path):
    @app.action(cache=True)
    def read(path):
        return path.read_text()

    with serve(app) as client:
        with pytest.raises(hr.RunFailed):
            client.execute(read, tmp_path / "late")
        (tmp_path / "late").write_text("here")
        assert outcome(client, read, tmp_path / "late") == ("here", "ran")


def test_an_entry_expires_and_is_then_removed(app, engine):
    action = app.action(echo, cache=hr.Cache(ttl=60))
    finish(engine, action, 1)
    engine.advance(59)
    assert outcome(engine, action, 1) == (1, "hit")
    engine.advance(2)
    run = finish(engine, action, 1)
    assert computed(run)
    assert "expired" in why(run)
    assert outcome(engine, action, 1) == (1, "hit")
    engine.advance(70)
    assert held(engine) == 0
    assert engine.connection.store.pick(ENTRIES, [key_of(engine, run)]) == [None]


def test_a_shortened_ttl_applies_to_what_is_already_cached(deploy):
    sources = versions("@app.action(cache=hr.Cache(ttl=«3600|0.001»))\ndef one(): return 1")
    for source in sources:
        with deploy(source) as (shop, client):
            assert outcome(client, shop.one) == (1, "ran")


@pytest.mark.parametrize(("scope", "executions"), [("app", 1), ("flow", 2), ("run", 3)])
def test_scope_bounds_who_shares_a_result(app, serve, scope, executions):
    action = app.action(echo, cache=hr.Cache(scope=scope))
    first, second = (app.flow(lambda: action(action(1)), name=name) for name in ("first", "second"))
    with serve(app) as client:
        assert sum(len(computed(finish(client, flow))) for flow in (first, first, second)) == executions


def test_an_entry_of_one_run_lasts_as_long_as_that_run(app, engine):
    action = app.action(echo, cache=hr.Cache(scope="run"))
    run = engine.start(app.flow(lambda: [action(1), action(hr.wait_for("go", int))], name="twice"))
    engine.advance(3600)
    run.signal("go", 1)
    assert (run.result(), computed(run)) == ([1, 1], ["echo"])
    engine.advance(10)
    assert held(engine) == 0


def test_the_record_of_a_fingerprint_goes_once_nothing_has_used_it_for_long(app, engine):
    action = app.action(echo, cache=True)
    finish(engine, action, 1)
    record = names.code_record(engine.connection.executor.code["echo"].fingerprint)
    assert engine.connection.store.read([record], CODE) != [None]
    engine.connection.time += timedelta(days=31).total_seconds()
    engine.advance(10)
    assert engine.connection.store.read([record], CODE) == [None]


@pytest.mark.parametrize("harm", [lambda data: data[:-1] + b"?", lambda data: data[:3], lambda data: None])
def test_a_damaged_entry_is_a_miss_and_is_replaced(app, serve, harm):
    action = app.action(echo, cache=True)
    with serve(app) as client:
        key, store = key_of(client, finish(client, action, 1)), client.connection.store
        store.write(Batch(puts={ENTRIES: {key: harm(*store.pick(ENTRIES, [key]))}}))
        assert [outcome(client, action, 1) for _ in range(2)] == [(1, "ran"), (1, "hit")]


def test_an_index_member_without_an_entry_is_removed(app, engine):
    run = finish(engine, app.action(echo, cache=True), 1)
    engine.connection.store.write(Batch(puts={ENTRIES: {key_of(engine, run): None}}))
    engine.advance(10)
    assert held(engine) == 0


@pytest.mark.parametrize("declared", [False, True])
def test_a_second_different_result_is_reported_unless_declared(app, serve, logs, declared):
    @app.action(cache=True, nondeterministic=declared)
    def noise():
        return os.urandom(70_000)

    with serve(app) as client:
        key = key_of(client, finish(client, noise))
        client.connection.store.drop_blob(cache_of(client).read([key])[key].blobs[0])
        second, state = outcome(client, noise)
        assert (state, outcome(client, noise)) == ("ran", (second, "hit"))
    assert logged_codes(logs) == ([] if declared else ["nondeterministic_result"])


def test_the_budget_drops_the_least_recently_used_and_harms_no_run(app, serve):
    @app.action(cache=True)
    def page(n, size=100_000):
        return bytes([n]) * size

    with serve(app) as client:
        runs = [finish(client, page, n) for n in (0, 1, 2, 3, 0)]
        finish(client, page, 9, 1_000_000)
        cache_of(client).trim(300_000)
        client.connection.blobs.sweep(100, grace=0)
        assert [client.get(run.id).result()[0] for run in runs] == [0, 1, 2, 3, 0]
        assert [outcome(client, page, n)[1] for n in (0, 3, 1, 2)] == ["hit", "hit", "ran", "ran"]


def test_the_scheduler_keeps_to_the_apps_budget(app, engine):
    app.cache_bytes = 10_000
    action = app.action(echo, cache=True)
    assert engine.execute(app.flow(lambda: [action(n) for n in range(100)], name="fan")) == list(range(100))
    engine.advance(10)
    assert 0 < cache_of(engine).usage()["echo"].bytes <= 10_000


def test_clearing_one_action_leaves_the_others(app, serve):
    one, other = (app.action(echo, name=name, cache=True) for name in ("one", "other"))
    with serve(app) as client:
        for action, value in ((one, 1), (one, 2), (other, 1)):
            finish(client, action, value)
        assert cache_of(client).clear("one") == 2
        assert [outcome(client, action, 1)[1] for action in (one, other)] == ["ran", "hit"]
        assert cache_of(client).clear() == 2


def test_a_preview_lists_the_hits_up_to_the_first_miss_and_runs_nothing(app, serve):
    @app.action(cache=True)
    def inc(x):
        return x + 1

    @app.flow
    def both(a, b):
        return [inc(inc(a)), inc(inc(b))]

    def preview(client):
        return cache_hits(
            app, client.connection.store, Submission("r", bytes(16), "both", app.values.encode(arguments))
        ).certain

    arguments = {"a": 0, "b": 10}
    with serve(app) as client:
        assert preview(client) == []
        finish(client, both, 0, 11)
        assert preview(client) == ["root.inc", "root.inc#2"]
        assert len(client.runs()) == 1


def test_why_prefers_a_run_with_the_same_arguments(load):
    shop = load("""
        RATE = 1
        @app.action(cache=True)
        def price(day): return day * RATE
        @app.flow
        def nightly(day): return price(day)
    """)
    with Engine(shop.app) as engine:
        same_day = finish(engine, shop.nightly, day=1)
        shop.RATE = 2
        finish(engine, shop.nightly, 2)
        reason = why(finish(engine, shop.nightly, 1))
    assert same_day.id in reason
    assert "`RATE`" in reason


NIGHTLY = """
    VAT, FEE = 20, 1
    @app.action(cache=True)
    def taxed(cents): return cents * VAT + FEE
    @app.action(cache=True)
    def booked(cents): return cents + VAT + FEE
    @app.flow
    def nightly(day): return booked(taxed(day))
"""


def test_why_prefers_the_same_arguments_to_fewer_differences(load):
    shop = load(NIGHTLY)
    with Engine(shop.app) as engine:
        same_day = finish(engine, shop.nightly, 1)
        shop.VAT, shop.FEE = 7, 2
        finish(engine, shop.nightly, 2)
        again = finish(engine, shop.nightly, 1)
        taxed, booked = ("\n".join(again.why(node)) for node in ("taxed", "booked"))
    for reason in (taxed, booked):
        assert (same_day.id in reason, "`VAT`" in reason, "`FEE`" in reason) == (True, True, True)
    assert ("argument" in taxed, "`cents` differs (now 9): it comes from root.taxed" in booked) == (False, True)


def test_why_says_that_a_step_is_new_since_the_run_with_the_same_arguments(load):
    shop = load(NIGHTLY.replace("booked(taxed(day))", "booked(taxed(day)) if FEE else taxed(day)"))
    shop.FEE = 0
    with Engine(shop.app) as engine:
        same_day = finish(engine, shop.nightly, 1)
        shop.FEE = 1
        engine.advance(1)
        finish(engine, shop.nightly, 2)
        engine.advance(1)
        (reason,) = finish(engine, shop.nightly, 1).why("booked")
        engine.advance(1)
        assert "argument `cents` differs" in finish(engine, shop.nightly, 3).why("booked")[1]
    assert f"it is new since run {same_day.id}" in reason


def test_why_finds_a_repeated_ticks_earlier_run_behind_a_long_backfill(load):
    shop, tick = load(NIGHTLY), "nightly@2030-01-01T02:30:00Z"
    with Engine(shop.app) as engine:
        finish(engine.with_options(run_id=tick), shop.nightly, 1)
        shop.VAT = 7
        for day in range(2, 29):
            engine.advance(1)
            finish(engine, shop.nightly, day)
        reason = why(finish(engine.with_options(run_id=f"{tick}+r1"), shop.nightly, 1))
    assert (tick in reason, "`VAT`" in reason, "argument" in reason) == (True, True, False)
