"""Tasks that one worker declines, and the subqueues in which they wait for another."""

from contextlib import ExitStack, closing
from typing import Literal

import dramatiq
import pytest

import headrace as hr
from headrace.dramatiq import Broker
from headrace.runs.wait_text import in_brief
from headrace_broker import fleet
from headrace_broker.opening import open_store
from headrace_core import deploys, names
from headrace_scheduler.sharded import scheduler_for
from headrace_worker.attempts.other_code import OtherCode
from headrace_worker.service import Worker
from tests.client.dramatiq.serving import in_thread, run_of
from tests.support.waiting import eventually


def version(name, url, *, new):
    app = hr.App(name)
    broker = Broker(app, url)
    size = Literal["small", "large"] if new else Literal["small"]

    @app.batch(size=2, wait=0.01, name="together")
    def together(sizes: list[size]) -> list[str]:
        return sizes

    app.action((lambda style="plain": style) if new else (lambda: "plain"), name="styled")
    dramatiq.actor(lambda: "large", actor_name="added" if new else "former", broker=broker, max_retries=0)
    widened = (lambda style="plain": (style,)) if new else (lambda: ("plain",))
    widened = dramatiq.actor(widened, actor_name="widened", broker=broker, max_retries=0)
    app.flow(lambda: widened(style="large"), name="calls_widened")
    return app


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def store(stack, redis_url, app_name):
    return stack.enter_context(closing(open_store(redis_url, app_name)))


@pytest.fixture
def apps(stack, redis_url, app_name):
    made = [version(app_name, redis_url, new=new) for new in (False, True)]
    for app in made:
        stack.callback(app.broker.close)
    return made


def start_each(client, new):
    runs = [client.start("styled", style="large"), client.start("together", "large")]
    return [*runs, run_of(client, new.broker.get_actor("added").send())]


def set_apart(store):
    return sum(depth for name, (depth, _) in store.subqueues().items() if deploys.taker_of(name))


def idle_member(store, new):
    """The lease of a worker that has the new code, and claims nothing."""
    subqueues = tuple(names.subqueue("default", each, "sealed") for each in ("styled", "together", names.ACTORS))
    signatures = OtherCode(new, store).signatures()
    advert = fleet.advertise("worker", subqueues=subqueues, signatures=signatures, actors=new.broker.advertised())
    return fleet.Lease(store, fleet.new_member("worker"), advert)


def test_a_declined_task_waits_for_the_workers_that_fit_it_and_no_other_sees_it_again(stack, store, apps, redis_url):
    old, new = apps
    stack.enter_context(in_thread(scheduler_for(new, store)))
    stack.enter_context(idle_member(store, new))
    stack.enter_context(in_thread(Worker(old, store)))
    client = stack.enter_context(new.connect(redis_url))
    runs = start_each(client, new)
    eventually(lambda: set_apart(store) == 3)
    (wait,) = runs[0].status().waiting
    assert (wait.name, wait.until, "no parameter 'style'" in wait.misfit) == ("handed back", None, True)
    runs += (cancelled := start_each(client, new))
    eventually(lambda: set_apart(store) == 6)
    cancelled[0].cancel(), cancelled[2].cancel()
    eventually(lambda: set_apart(store) == 4)
    stack.enter_context(in_thread(Worker(new, store)))
    assert client.results(runs[:3], 20) == ["large"] * 3


def test_declined_tasks_still_end_once_the_workers_that_fit_them_have_gone(stack, store, apps, redis_url, monkeypatch):
    monkeypatch.setattr("headrace_core.deploys.MOST_DECLINES", 2)
    monkeypatch.setattr("headrace_worker.slots.pools._SUSPECTS_SECONDS", 0)
    old, new = apps
    stack.enter_context(in_thread(scheduler_for(new, store)))
    client = stack.enter_context(new.connect(redis_url))
    with idle_member(store, new):
        stack.enter_context(in_thread(Worker(old, store)))
        runs = start_each(client, new)
        eventually(lambda: set_apart(store) == 3)
    eventually(lambda: [run.status().state for run in runs] == ["failed"] * 3, 20)
    assert runs[2].status().failure.type == "ActorNotFound"


def test_a_message_that_only_a_scheduler_has_the_code_for_waits_and_a_typo_does_not(stack, store, apps, redis_url):
    old, new = apps
    stack.enter_context(in_thread(scheduler_for(new, store)))
    client = stack.enter_context(new.connect(redis_url))
    added, widened = map(new.broker.get_actor, ["added", "widened"])
    with in_thread(Worker(old, store)):
        runs = [run_of(client, added.send()), run_of(client, widened.send("large")), client.start("calls_widened")]
        typos = [new.broker.enqueue(added.message().copy(actor_name="addde")), widened.send(stlye="large")]
        eventually(lambda: all("handed back" in in_brief(run.status().waiting) for run in runs))
        eventually(lambda: [run_of(client, each).status().state for each in typos] == ["failed"] * 2)
    assert [run_of(client, each).status().failure.type for each in typos] == ["ActorNotFound", "TypeError"]
    stack.enter_context(in_thread(Worker(new, store)))
    assert client.results(runs, 20) == ["large", ("large",), ("large",)]


def test_a_removed_actors_message_ends_though_a_scheduler_still_has_it(stack, store, apps, redis_url, monkeypatch):
    monkeypatch.setattr("headrace_core.deploys.MOST_DECLINES", 2)
    old, new = apps
    stack.enter_context(in_thread(scheduler_for(old, store)))
    stack.enter_context(in_thread(Worker(new, store)))
    run = run_of(stack.enter_context(old.connect(redis_url)), old.broker.get_actor("former").send())
    eventually(lambda: run.status().state == "failed")
    assert run.status().failure.type == "ActorNotFound"


@pytest.mark.parametrize("usual", ["default/job/sealed", "default/a+for:b/sealed"])
def test_a_subqueues_name_tells_its_taker(usual):
    apart = deploys.subqueue(usual, "abc")
    assert [(names.usual_subqueue(each), deploys.taker_of(each)) for each in (usual, apart)] == [
        (usual, ""),
        (usual, "abc"),
    ]
