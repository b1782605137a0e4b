import pytest

import headrace as hr
from headrace.testing import Engine


def until_asked(events):
    for event in events:
        if not isinstance(event, hr.Questions):
            yield event
        elif event.open:
            return


def visible(events):
    """The guide's rule."""
    items, hidden = [], {}
    for event in events:
        if isinstance(event, hr.StreamItem):
            items.append(event)
        elif isinstance(event, hr.Revision):
            own = (item for item in items if (item.round, item.node) == (event.round, event.node))
            hidden |= {item.offset: item.attempt != event.keep for item in own}
    return [item.value for item in items if not hidden.get(item.offset)]


def speaker(app, name, **options):
    def speak():
        yield name

    return app.action(speak, name=name, **options)


@pytest.mark.parametrize(
    ("after", "shown", "emitted"),
    [
        (["reply"], ["reply", "said"], ["think", "said", "reply"]),
        ([], ["said"], ["think", "said"]),
        (["hello", "think"], ["think", "said"], ["think", "said"]),
    ],
    ids=["renamed", "removed", "reused"],
)
def test_live_and_reloading_readers_agree_after_a_replan(app, after, shown, emitted):
    actions, steps = {name: speaker(app, name) for name in ("think", "reply")}, ["think"]
    actions["hello"] = lambda: hr.apply(len, "hello")

    @app.flow
    async def chat():
        for name in steps:
            await actions[name]()
        await hr.emit("said")
        await hr.ask("ok", "Go on?", bool)

    run = (engine := Engine(app)).start(chat)
    live = run.stream(questions=True, revisions=True)
    before = list(until_asked(live))
    steps[:] = after
    engine.restart()
    run.retry(replan=True)
    engine.complete(run.token("ok"), True)
    run.result()
    resumed = run.stream(before[-1].offset, revisions=True)
    for events in ([*before, *live], [*before, *resumed], run.stream(revisions=True)):
        assert sorted(visible(events)) == sorted(shown)
    assert [(item.offset, item.value) for item in run.stream()] == list(enumerate(emitted))


def test_a_planned_node_that_a_replan_drops_is_withdrawn(app):
    steps = [speaker(app, "think")]

    @app.flow
    def chat():
        return steps[-1](), hr.wait_for("go")

    run = (engine := Engine(app)).start(chat)
    assert next(run.stream()).value == "think"
    steps.append(speaker(app, "reply"))
    engine.restart()
    run.retry(replan=True)
    run.signal("go")
    assert visible(run.stream(revisions=True)) == ["reply"]


def test_each_retry_withdraws_the_attempt_before_even_if_it_emits_nothing(app, everywhere):
    greet = speaker(app, "greet")

    @app.action(retry=hr.Retry(attempts=2, initial=0.01))
    def flaky(after: list[str]) -> None:
        if (attempt := hr.context().attempt) < 4:
            hr.context().emit(attempt)
            raise ValueError

    @app.flow
    async def chat():
        await flaky(await greet())

    run = everywhere.start(chat)
    assert visible(run.stream(revisions=True)) == ["greet", 2]
    run.retry()
    assert visible(run.stream(revisions=True)) == ["greet"]
    assert [item.value for item in run.stream()] == ["greet", 1, 2, 3]
