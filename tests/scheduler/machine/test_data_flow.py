import sys
from dataclasses import dataclass

import pytest

import headrace as hr
from tests.support.stage import states


@dataclass
class Draft:
    text: str
    tags: list[str]


def test_results_reach_their_users_whole_by_field_and_inside_containers(app, everywhere):
    @app.action
    def draft(topic: str) -> Draft:
        return Draft(topic.upper(), ["a", "b"])

    @app.action
    def echo(value):
        return value

    @app.flow
    def article(topic: str):
        d = draft(topic)
        return echo({"all": d, "some": (d.text, [d.tags[1]])}), hr.apply(len, d.tags)

    assert everywhere.execute(article, "x") == ({"all": Draft("X", ["a", "b"]), "some": ("X", ["b"])}, 2)


def test_a_path_that_leads_nowhere_gives_missing_or_fails_the_node_that_cannot_take_it(app, stage):
    @app.action
    def fetch() -> dict:
        return {}

    @app.action
    def lenient(value: int | hr.Missing) -> bool:
        return value is hr.MISSING

    @app.action
    def strict(value: int) -> int:
        return value

    @app.flow
    def read(name: str):
        return app.actions[name](fetch()["gone"])

    assert stage.execute(read, "lenient") is True
    failure = stage.failure(stage.start(read, "strict"))
    assert (failure.code, failure.node) == ("missing_dependency", "root.strict")
    assert "gone" in failure.message


def test_large_values_pass_through_projections_legs_children_and_rounds(app, stage):
    @app.action
    def make() -> dict:
        return {"parts": ["x" * 70_000, "y" * 80_000]}

    @app.flow
    def measure(text: str):
        return len(text)

    @app.flow
    def second(parts: list):
        return hr.each(parts, measure.child)

    @app.flow
    def first():
        return second.to(make()["parts"])

    assert stage.execute(first) == [70_000, 80_000]


@pytest.mark.parametrize(("condition", "taken", "left"), [([1], "yes", "otherwise.no"), ([], "no", "then.yes")])
def test_a_branch_runs_one_arm_and_skips_the_other(app, stage, condition, taken, left):
    yes, no, then = stage.step("yes"), stage.step("no"), stage.step("then")

    @app.flow
    def decide(value):
        return then(hr.branch(hr.apply(list, value), then=yes, otherwise=no))

    run = stage.start(decide, condition)
    run.result(20)
    assert stage.log == [taken, "then"]
    assert states(run)[f"branch.{left}"] == "skipped"


def test_after_and_in_order_put_calls_in_line(app, stage):
    lint, test, migrate, deploy, notify = map(stage.step, ["lint", "test", "migrate", "deploy", "notify"])

    @app.flow
    def release():
        with hr.after([lint(), test()]), hr.in_order():
            migrate()
            deploy()
        return notify()

    stage.execute(release)
    assert (sorted(stage.log[:2]), stage.log[2:]) == (["lint", "test"], ["migrate", "deploy", "notify"])


def test_ready_work_runs_by_its_own_priority_then_its_inherited_one_then_its_runs(app, virtual):
    own, inherited, plain, later, other = map(virtual.step, ["own", "inherited", "plain", "later", "other"])

    @app.flow
    def mixed():
        calls = [plain(), later()]
        with hr.priority(5):
            return [*calls, inherited(), own.options(priority=9)()]

    virtual.client.results([virtual.start(mixed, delay=1), virtual.start(other, delay=1, priority=7)])
    assert virtual.log == ["own", "other", "inherited", "plain", "later"]


def test_a_long_chain_and_a_wide_fan_take_several_commits(app, virtual):
    @app.flow
    def big():
        total = 0
        for _ in range(700):
            total = hr.apply(lambda n: n + 1, total)
        return total, hr.apply(sum, [hr.apply(abs, -1) for _ in range(700)])

    assert virtual.execute(big) == (700, 700)


@pytest.mark.parametrize("misbehave", [lambda: 1 / 0, lambda: sys.exit(3)], ids=["raises", "exits"])
def test_user_code_in_the_scheduler_fails_only_its_own_run(app, stage, misbehave):
    fine = stage.step("fine")
    keyed = stage.step("keyed", idempotency_key=lambda after: misbehave())
    pooled = stage.step("pooled", limit=hr.Limit("pool", concurrency=1, key=lambda after: misbehave()))

    @app.flow
    def broken(where: str):
        return {"body": misbehave, "apply": lambda: hr.apply(misbehave), "key": keyed, "pool": pooled}[where]()

    failures = [stage.failure(stage.start(broken, where)) for where in ("body", "apply", "key", "pool")]
    assert [failure.code for failure in failures] == ["flow_failed", "apply_failed"] + 2 * [
        "uncanonical_idempotency_key"
    ]
    assert {failure.type for failure in failures} <= {"ZeroDivisionError", "SystemExit"}
    assert (stage.execute(fine), stage.log) == ("fine", ["fine"])
