"""Work from new code that reaches a process with the old code, through the real commands."""

import subprocess
import sys
from contextlib import ExitStack

import pytest

import headrace as hr
from headrace.runs.wait_text import in_brief
from headrace_broker.fleet import live_members
from tests.support.fleet import Fleet, Process, environment
from tests.support.waiting import eventually

APP = """
import enum, typing
import dramatiq, headrace as hr, headrace.dramatiq

app = hr.App({name!r})
dramatiq.set_broker(broker := headrace.dramatiq.Broker(app))
NEW = {new}
Size = enum.Enum("Size", ["small", "large"] if NEW else ["small"])


@app.action
def sized(size: Size) -> str:
    return size.name


@app.batch(size=2, wait=0.01)
def sized_together(sizes: list[Size]) -> list[str]:
    return [size.name for size in sizes]


@app.action
def counted(count: int) -> int:
    return count


@app.action
def text():
    return "seven"


@app.flow
def mistaken() -> int:
    return counted(text())


if NEW:
    app.action(lambda style="plain": style, name="styled", tier="irreversible")
    app.action(lambda needed="none": needed, name="needless")
    app.action(lambda x, style="plain": style, name="keyed", idempotency_key=lambda x, style: x)
    app.flow(lambda style="plain": style, name="planned")
    raised = app.action(lambda n, by=1: n + by, name="raised")
    app.flow(lambda: counted(raised(counted(raised(counted(1), by=2)), by=3)), name="chained")
    dramatiq.actor(lambda: "added", actor_name="added", max_retries=0)
    dramatiq.actor(lambda style="plain": style, actor_name="widened", max_retries=0)
else:
    app.action(lambda: "plain", name="styled", tier="irreversible")
    app.action(lambda needed: needed, name="needless")
    app.action(lambda x: "plain", name="keyed", idempotency_key=lambda x: x)
    app.flow(lambda: "plain", name="planned")
    app.action(lambda n: n + 1, name="raised")
    app.flow(lambda: 0, name="chained")
    dramatiq.actor(lambda: "plain", actor_name="widened", max_retries=0)
"""


@pytest.fixture
def fleets(tmp_path, app_name, redis_url):
    """That of the old code, and that of the new."""
    with ExitStack() as stack:
        made = []
        for folder, new in ((tmp_path / "old", False), (tmp_path / "new", True)):
            folder.mkdir()
            (folder / "shop.py").write_text(APP.format(name=app_name, new=new))
            made.append(stack.enter_context(Fleet(folder / "shop.py", redis_url, folder, app_name)))
        yield made


@pytest.fixture
def client(app_name, redis_url):
    with hr.connect(redis_url, app=app_name) as client:
        yield client


def started(fleet, client, runs):
    """`runs` is an expression for a list of runs and messages, which a process with the fleet's code evaluates."""
    program = (
        "from shop import *\nactors = broker.actors\n"
        f"print(*(getattr(each, 'id', None) or each.options['headrace_run_id'] for each in {runs}))"
    )
    env = environment({"HEADRACE_URL": fleet.url})
    ids = subprocess.check_output([sys.executable, "-c", program], cwd=fleet.folder, env=env, text=True, timeout=60)
    return [client.get(id) for id in ids.split()]


def waits_for(run):
    status = run.status()
    assert status.state != "failed", status.failure
    return [wait.reason for wait in status.waiting]


def attempts(runs):
    return {node.attempts for run in runs for node in run.nodes()}


@pytest.mark.chaos
def test_a_new_parameter_waits_for_a_scheduler_and_a_worker_that_have_it(fleets, client):
    old, new = fleets
    old.scheduler(wait=False)
    worker = old.worker()
    old.ready()
    starts = "[app.client.start(name, *args, style='bold') for name, *args in [['styled'], ['keyed', 1], ['planned']]]"
    runs = started(new, client, starts)
    eventually(lambda: [waits_for(run) for run in runs] == [["timer"], ["timer"], ["flow"]])
    assert "no parameter 'style'" in runs[0].nodes()[0].failure.message
    eventually(lambda: "styled was handed back" in in_brief(runs[0].status().waiting))

    new.scheduler(wait=False)
    new.worker()
    assert client.results(runs, 60) == ["bold"] * 3
    assert attempts(runs[:2]) == {1}
    assert (worker.log.count("styled"), worker.log.count("attempt failed")) == (1, 0)


def test_arguments_of_a_changed_shape_go_to_the_worker_that_takes_them_and_a_mistake_fails_at_once(fleets, client):
    old, new = fleets
    new.scheduler(wait=False)
    worker = old.worker(wait=False)
    new.worker()
    old.ready(), new.ready()
    by_name = "map(app.client.start, ['needless', 'chained'])"
    starts = f"[sized.start(Size.large), sized_together.start(Size.large), *{by_name}]"
    runs = started(new, client, f"[run for _ in range(20) for run in {starts}]")
    assert client.results(runs, 60) == ["large", "large", "none", 6] * 20
    assert attempts(runs) == {1}
    assert ("handing tasks back" in worker.log, "attempt failed" in worker.log) == (True, False)
    with pytest.raises(hr.HeadraceError, match="invalid_payload"):
        client.start("mistaken").result(20)


@pytest.mark.chaos
@pytest.mark.parametrize("command", ["headrace", "dramatiq"])
def test_a_message_goes_to_a_worker_whose_actor_takes_it_and_a_typo_is_dead_lettered(fleets, client, command):
    old, new = fleets
    old.scheduler(wait=False)
    with ExitStack() as stack:

        def start_worker(fleet):
            if command == "headrace":
                return fleet.worker(wait=False)
            words = [sys.executable, "-m", "dramatiq", "shop", "--processes", 1, "--threads", 2]
            return stack.enter_context(Process(words, fleet.folder, fleet.folder / "log", {"HEADRACE_URL": fleet.url}))

        worker, _ = map(start_worker, fleets)
        eventually(lambda: len(live_members(old.store)) == 3, 60)
        sends = "[actors['added'].send(), actors['widened'].send('bold'), actors['widened'].send(style='bold')]"
        runs = started(new, client, f"[each for _ in range(20) for each in {sends}]")
        assert client.results(runs, 60) == ["added", "bold", "bold"] * 20
        assert attempts(runs) == {1}
        assert ("handing tasks back" in worker.log, "Traceback" in worker.log) == (True, False)

        typos = "[broker.enqueue(dramatiq.Message('default', 'addde', (), {}, {})), actors['widened'].send(stlye=1)]"
        for run, error in zip(started(new, client, typos), ["ActorNotFound", "TypeError"], strict=True):
            eventually(lambda run=run: run.status().state == "failed")
            assert run.status().failure.type == error
