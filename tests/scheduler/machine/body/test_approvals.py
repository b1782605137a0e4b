import asyncio

import pytest

import headrace as hr
from tests.support.stage import refusal
from tests.support.waiting import eventually


@pytest.fixture
def send(app, stage):
    return app.action(lambda text: stage.log.append(f"send {text}"), name="send", tier="irreversible")


def asked(run, *earlier):
    """The digest that a run waits on, once that is a new one."""

    def digests():
        return [wait.name for wait in run.status().waiting if wait.reason == "approval" and wait.name not in earlier]

    return eventually(digests)[0]


def test_an_agent_thinks_freely_and_asks_before_it_acts(app, stage, send):
    think = stage.step("think")

    @app.flow
    async def agent():
        await think()
        thought = await think()
        await send(thought)
        try:
            await send(thought)
        except hr.NodeFailed as error:
            return error.failure.code, str(error)

    run = stage.start(agent, approval=True)
    first = asked(run)
    assert (first, stage.log) == (agent.plan().digest, [])
    run.approve(first)
    second = asked(run, first)
    assert (stage.log, run.plan().digest, run.status().digest) == (["think", "think"], second, second)
    assert "send(text='think')" in run.plan().tree()
    assert (run.approve(first), run.approve(second)) == ("duplicate", "accepted")
    third = asked(run, second)
    assert (run.approve(second), run.reject(third, "once is enough")) == ("duplicate", "accepted")
    assert run.result(20) == ("rejected", "The plan was rejected: once is enough")
    assert (run.approve(third), stage.log) == ("closed", ["think", "think", "send think"])


def test_children_and_later_rounds_ask_too_and_a_digest_approves_once(app, stage, send):
    @app.flow
    def helper():
        return send("from the child")

    @app.flow
    async def again():
        await send("again")
        return again.to()

    @app.flow
    async def agent():
        await helper.child()
        return again.to()

    run = stage.start(agent, approval=True)
    run.approve(first := asked(run))
    child = stage.client.get(stage.waits(run, "child")[0].name)
    digest = asked(child)
    assert not stage.log
    child.approve(digest)
    run.approve(second := asked(run, first))
    asked(run, second)
    assert refusal(run.approve, second) == "digest_mismatch"
    assert stage.log == ["send from the child", "send again"]
    run.cancel()
    assert stage.cancelled(run)


def test_a_rejected_call_is_asked_for_again_after_a_retry(app, stage, send):
    @app.flow
    async def agent():
        await send("hello")

    run = stage.start(agent, approval=True)
    run.reject(first := asked(run))
    assert stage.failure(run).code == "rejected"
    run.retry()
    run.approve(asked(run, first))
    assert (run.result(20), stage.log) == (None, ["send hello"])


def test_a_timeout_covers_the_wait_for_approval(app, stage, send):
    @app.flow
    async def agent():
        try:
            await asyncio.wait_for(send("hello"), 0.05)
        except TimeoutError:
            return "nobody came"

    assert (stage.execute(agent, approval=True), stage.log) == ("nobody came", [])


def test_rejecting_a_planned_flow_fails_its_run(app, stage, send):
    run = stage.start(app.flow(lambda: send("hello"), name="planned"), approval=True)
    assert (run.reject(digest := asked(run)), stage.failure(run).code) == ("accepted", "rejected")
    assert (run.reject(digest), run.approve(digest)) == ("duplicate", "closed")
    run.retry()
    assert (asked(run), stage.log) == (digest, [])
    run.cancel()


def test_an_action_that_gets_a_run_of_its_own_asks_too(app, stage):
    send = app.action(lambda text: stage.log.append(text), name="send", tier="irreversible", unique=hr.Unique())
    think = stage.step("think")

    @app.flow
    async def agent():
        await send(await think())

    run = stage.start(agent, approval=True)
    run.approve(asked(run))
    child = stage.client.get(stage.waits(run, "child")[0].name)
    digest = asked(child)
    assert stage.log == ["think"]
    child.approve(digest)
    assert (run.result(20), stage.log) == (None, ["think", "think"])


def assert_left_out(run):
    """The body has returned without the call from before the replan."""
    assert [(wait.reason, wait.name) for wait in run.status().waiting] == [("plan_drift", "earlier call")]
    run.cancel()


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("added", [[], ["hello"], ["goodbye"]])
def test_a_call_whose_effect_stands_is_not_asked_for_again(app, virtual, added, restart):
    """If it were, a rejection or a timeout would tell the body that the call had never happened."""
    think = app.action(lambda prompt: None, name="think")
    send = app.action(lambda text: virtual.log.append(text), name="send", tier="irreversible")
    prompt, texts = ["old"], ["hello"]

    @app.flow
    async def agent():
        await hr.sleep(0)
        if prompt[0] == "new":
            await think(prompt[0])
        outcomes = await asyncio.gather(*map(send, texts), return_exceptions=True)
        await hr.wait_for("end")
        return [error.failure.code if error else "sent" for error in outcomes]

    run = virtual.start(agent, approval=True)
    run.approve(first := asked(run))
    run.approve(asked(run, first))
    prompt[0] = "new"
    texts += added
    virtual.client.restart()
    run.signal("end")
    run.retry(replan=True)
    if restart:
        virtual.client.restart()
    for wait in virtual.waits(run, "approval", len(added)) if added else ():
        run.reject(wait.name)
    run.signal("end")
    assert (run.result(20), virtual.log) == (["sent", *("rejected" for _ in added)], ["hello"])


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    ("case", "outcomes"),
    [
        ("same", ["sent hello"]),
        ("chained", ["sent sent hello"]),
        ("one more", ["sent hello", "rejected"]),
        ("other text", ["rejected"]),
        ("no text", []),
    ],
)
def test_a_repeat_whose_argument_is_another_call_is_not_asked_for_again(app, virtual, case, outcomes, restart):
    now = ["before"]
    prepare = app.action(lambda when: None, name="prepare")

    @app.action(retry=hr.Retry(attempts=2, initial=60))
    def think():
        if now[0] == "no text":
            raise LookupError
        return {"text": "goodbye" if now[0] == "other text" else "hello"}

    @app.action(tier="irreversible")
    def send(text):
        virtual.log.append(text)
        return f"sent {text}"

    def outcome(result):
        return result if isinstance(result, str) else result.failure.code

    @app.flow
    async def agent():
        await hr.sleep(0)
        if now[0] != "before":
            await prepare(now[0])
        await hr.wait_for("go")
        calls = [send(think()["text"]) for _ in range(2 if now[0] == "one more" else 1)]
        results = await asyncio.gather(*(map(send, calls) if case == "chained" else calls), return_exceptions=True)
        await hr.wait_for("end")
        return [outcome(result) for result in results]

    run = virtual.start(agent, approval=True)
    run.approve(first := asked(run))
    run.signal("go")
    run.approve(asked(run, first))
    sent, now[0] = list(virtual.log), case
    virtual.client.restart()
    run.signal("end")
    run.retry(replan=True)
    run.signal("go")
    if restart:
        virtual.client.restart()
    if "rejected" in outcomes:
        run.reject(asked(run))
    run.signal("end")
    if "sent hello" in outcomes or case == "chained":
        assert (run.result(200), virtual.log) == (outcomes, sent)
    else:
        virtual.client.advance(200)
        assert_left_out(run)
        assert virtual.log == sent


def test_an_approval_that_comes_after_the_run_has_moved_on_is_only_late(app, stage, send):
    @app.flow
    async def waiting():
        await hr.wait_for("go")

    @app.flow
    async def agent():
        await send("one")
        await send("two")
        return waiting.to()

    run = stage.start(agent, approval=True)
    run.approve(first := asked(run))
    run.approve(second := asked(run, first))
    stage.waits(run, "signal")
    assert [run.approve(first), run.reject(second)] == ["closed", "closed"]
    run.signal("go")
    run.result(20)
    assert run.approve(first) == "closed"


def test_a_run_that_needs_no_approval_refuses_one(app, stage):
    run = stage.start(app.flow(lambda: hr.wait_for("go"), name="unreviewed"))
    assert refusal(run.approve, "0" * 64) == "digest_mismatch"
    run.cancel()


@pytest.fixture
def say(app, virtual):
    return app.action(lambda text: virtual.log.append(f"say {text}"), name="say", tier="irreversible")


@pytest.fixture
def rewound(app, virtual):
    """Runs `await ending()` with every approval that it asks for, and rewinds the run to just before that."""
    now = ["before"]
    prepare = app.action(lambda when: None, name="prepare")

    def rewind(ending):
        @app.flow
        async def agent():
            await hr.sleep(0)
            if now[0] == "after":
                await prepare(now[0])
            try:
                outcome = await ending(now[0])
            except hr.NodeFailed as error:
                outcome = error.failure.code
            await hr.wait_for("end")
            return outcome

        run = virtual.start(agent, approval=True)
        while (wait := run.status().waiting[0]).name != "end":
            run.approve(wait.name) if wait.reason == "approval" else run.signal("text", "hello")
        now[0] = "after"
        virtual.client.restart()
        run.signal("end")
        run.retry(replan=True)
        return run

    return rewind


@pytest.mark.parametrize(
    "source", ["wait", "question", "child", "async flow", "branch", "arm", "catch", "race", "legs", "result read"]
)
def test_a_repeat_is_not_asked_for_whatever_gives_its_argument(app, virtual, rewound, source):
    hello, other = virtual.step("hello"), virtual.step("other", tier="irreversible")
    send = app.action(lambda text: virtual.log.append("sent") or ["sent"], name="send", tier="irreversible")
    helper = app.flow(lambda: hello(), name="helper")

    @app.flow
    async def think():
        return await hello()

    endings = {
        "wait": lambda _: send(hr.wait_for("text", str)),
        "question": lambda _: send(hr.ask("text", "What?", str)),
        "child": lambda _: send(helper.child()),
        "async flow": lambda _: send(think()),
        "branch": lambda _: send(hr.branch(hello(), then=hello, otherwise=other)),
        "arm": lambda _: hr.branch(hello(), then=lambda: send("hello"), otherwise=other),
        "catch": lambda _: hr.catch(lambda: send(hello()), lambda _: other()),
        "race": lambda _: send(hr.first(hello, lambda: hr.sleep(60))),
        "legs": lambda _: send(hr.each([1, 2], hello)),
        "result read": lambda _: hr.apply(list, send("hello")),
    }
    run = rewound(endings[source])
    if source == "question":
        (asked_again,) = run.status().waiting
        assert (asked_again.reason, run.signal("text", "hello")) == ("person", "accepted")
    assert run.done()  # It needed no approval, and it has kept its signals.
    assert (run.result(20), virtual.log.count("sent"), "other" in virtual.log) == (["sent"], 1, False)


def test_a_call_that_a_signal_gives_new_arguments_is_asked_for(virtual, rewound, say):
    run = rewound(lambda when: say(hr.wait_for("text" if when == "before" else "more", str)))
    run.signal("more", "goodbye")
    run.reject(asked(run))
    assert_left_out(run)
    assert virtual.log == ["say hello"]


@pytest.mark.parametrize("place", ["beside it", "in another task", "in its argument"])
def test_a_possible_repeat_holds_up_no_other_approval(app, virtual, rewound, say, place):
    launch = virtual.step("launch", tier="irreversible")

    @app.flow
    async def fetch(when):
        if when == "after" and place == "in its argument":
            await launch()
        return await hr.wait_for("text", str)

    async def later():
        await hr.value(None)
        await launch()

    def ending(when):
        others = {"beside it": launch, "in another task": later} if when == "after" else {}
        return asyncio.gather(say(fetch(when)), *([others[place]()] if place in others else []))

    run = rewound(ending)
    digest = asked(run)
    assert virtual.log == ["say hello"]
    run.approve(digest)
    run.signal("text", "hello")
    run.signal("end")
    assert (run.result(20)[0], virtual.log) == (None, ["say hello", "launch"])


@pytest.fixture
def bank(app, virtual):
    """`quote` gives a larger amount each time, and `wire` fails once."""
    amounts, fails = iter([100, 10_000]), [True]
    quote = app.action(lambda: next(amounts), name="quote", tier="compensable")
    quote.undo(lambda _: None)

    @app.action(tier="irreversible")
    def wire(amount):
        if fails and fails.pop():
            raise OSError
        virtual.log.append(amount)

    return quote, wire


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("verdict", ["approve", "reject"])
@pytest.mark.parametrize("way", ["direct", "computed", "arm", "items", "leg", "legs read", "catch", "another task"])
def test_a_call_that_a_retry_may_give_other_arguments_asks_again(app, virtual, bank, way, verdict, restart):
    quote, wire = bank

    async def in_another_task():
        amount = quote()
        await asyncio.gather(amount, wire(amount))

    calls = {
        "direct": lambda: wire(quote()),
        "computed": lambda: wire(hr.apply(int, quote())),
        "arm": lambda: hr.branch(hr.apply(bool, 1), then=lambda: wire(quote())),
        "items": lambda: hr.each(hr.apply(lambda amount: [amount], quote()), wire),
        "leg": lambda: hr.each([1], lambda _: wire(quote())),
        "legs read": lambda: hr.apply(len, hr.each([1], lambda _: wire(quote()))),
        "catch": lambda: hr.catch(lambda: wire(quote()), lambda _: None, errors=KeyError),
        "another task": in_another_task,
    }

    @app.flow
    async def transfer():
        await calls[way]()

    run = virtual.start(transfer, approval=True)
    run.approve(first := asked(run))
    assert virtual.failure(run).type == "OSError"
    run.retry()
    if restart:
        virtual.client.restart()
    assert ([wait.reason for wait in run.status().waiting], virtual.log) == (["approval"], [])
    getattr(run, verdict)(asked(run, first))
    if verdict == "reject":
        assert (virtual.failure(run).code, virtual.log) == ("rejected", [])
        run.retry()
        assert virtual.log == []
        run.approve(asked(run, first))
    assert (run.result(20), virtual.log) == (None, [10_000])


@pytest.mark.parametrize("way", ["real", "sealed", "beside"])
def test_a_call_that_is_retried_with_the_same_arguments_keeps_its_approval(app, virtual, bank, way):
    quote, wire = bank

    @app.flow
    async def transfer():
        if way == "beside":
            with hr.after(quote()):
                return await wire(5)
        return await wire(5 if way == "real" else hr.apply(int, "5"))

    run = virtual.start(transfer, approval=True)
    run.approve(asked(run))
    virtual.failure(run)
    run.retry()
    assert (run.result(20), virtual.log) == (None, [5])
