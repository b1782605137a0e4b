"""The commands that ask something of a run, and print the scheduler's verdict."""

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer import Argument, Option

from headrace.cli.arguments import from_text
from headrace.cli.describing import View
from headrace.cli.embedded import carry
from headrace.cli.following import await_ending, interruptible
from headrace.cli.options import AsJson, Filter, RunId
from headrace.cli.output import complain, counted, note, show, show_json
from headrace.cli.target import Target, check_flow, run_id
from headrace.client import Client
from headrace.listing import find_runs
from headrace.run import Run
from headrace.snapshot import Snapshot
from headrace.survey import Survey
from headrace.views import Waiting
from headrace.waiting import in_brief
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Wait, subject
from headrace_core.messages import RunState
from headrace_core.plan.text import some

Request = Callable[[Client, Run[Any]], str]
RunIds = Annotated[list[str] | None, Argument(metavar="RUN", help="Runs' ids, or 'last'. Or choose them by filter.")]

_UNFINISHED: tuple[RunState, ...] = ("queued", "running", "waiting")
_RETRYABLE: tuple[RunState, ...] = ("failed",)
_MEANINGS = {
    "duplicate": "That had been done already.",
    "closed": "It is too late for that, or the run is in no state for it. Nothing changed.",
    "queued": "No scheduler answered. The store holds the request, and the next scheduler will act on it.",
}


@dataclass(frozen=True)
class Then:
    wait: Annotated[
        bool, Option("--wait", help="Then wait for the run and print its result. An embedded run is carried on here.")
    ] = False
    as_json: AsJson = False


@dataclass(frozen=True)
class Bulk(Filter):
    all: Annotated[bool, Option("--all", help="Every run that it could apply to.")] = False
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the runs.")] = False


def signal(
    run: RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The wait's name or, if several share it, its node's id.")],
    value: Annotated[str | None, Argument(metavar="VALUE", help="Text or JSON, read by the wait's type.")] = None,
    *,
    target: Target,
    then: Then,
) -> None:
    """Open a gate, or send a value to a wait.

    \b
      headrace signal -A app.py 4f2c9a17e0b3d85c6a1f7e24 ship
      headrace signal -A app.py order-17 payment '{"amount": 12.5}' --wait
    """

    def send(client: Client, run: Run[Any]) -> str:
        snapshot = Snapshot(client.link, run.id)
        for wait in snapshot.status().waiting:
            if wait.token and wait.node == name:
                return client.complete(wait.token, None if value is None else from_text(value, wait.schema))
        ops = [node.op for node in snapshot.graph.nodes] if snapshot.graph else []
        schemas = (json.loads(op.schema) for op in ops if isinstance(op, Wait) and op.name == name and op.schema)
        return run.signal(name, None if value is None else from_text(value, next(schemas, None)))

    def has_wait(snapshot: Snapshot) -> bool:
        """By name, a signal is kept until the run gets there. A node has an address only once it waits."""
        if name.startswith("root."):
            return any(wait.node == name for wait in snapshot.status().waiting)
        return snapshot.graph is not None

    _steer_one(target, run, send, then, has_wait)


def answer(
    run: RunId,
    words: Annotated[
        list[str],
        Argument(metavar="[NAME] VALUE", help="The question's name or node, if several are open; the answer."),
    ],
    *,
    target: Target,
    then: Then,
) -> None:
    """Answer a run's question.

    \b
      headrace answer -A app.py 4f2c9a17e0b3d85c6a1f7e24 yes
      headrace answer -A app.py order-17 reason 'out of stock' --wait
    """
    *names, value = words
    if len(names) > 1:
        raise HeadraceError("invalid_usage", "Give the answer as one word. Put quotes around text that has spaces.")

    def matching(waits: list[Waiting]) -> list[Waiting]:
        return [w for w in waits if w.reason == "person" and (not names or names[0] in (w.name, w.node))]

    def send(client: Client, run: Run[Any]) -> str:
        status = run.status()
        if not (meant := matching(status.waiting)):
            if questions := [wait.name for wait in status.waiting if wait.reason == "person"]:
                others = f"It asks: {some(questions)}."
            elif target.servable and not then.wait and status.state in _UNFINISHED:
                others = "If actions come before it, add --wait to run them here."
            else:
                others = f"It is {status.state} {in_brief(status.waiting)}".rstrip() + ". See its `status`."
            called = f" called {names[0]!r}" if names else ""
            raise HeadraceError("answer_not_open", f"Run {run.id} has no open question{called}. {others}")
        if len(meant) > 1:
            nodes = some([wait.node for wait in meant], 10)
            raise HeadraceError("ambiguous_signal", f"Several questions are open. Name one before the answer: {nodes}.")
        if not names and value in (meant[0].name, meant[0].node):
            raise HeadraceError("invalid_usage", f"{value!r} is the question's name. Give the answer after it.")
        return client.complete(meant[0].token or "", from_text(value, meant[0].schema))

    _steer_one(target, run, send, then, lambda snapshot: matching(snapshot.status().waiting))


def approve(
    run: RunId,
    digest: Annotated[str, Argument(metavar="DIGEST", help="Of the plan that you reviewed, as `plan` shows it.")],
    *,
    target: Target,
    then: Then,
) -> None:
    """Let a run that was started with --approval begin.

    \b
      headrace plan -A app.py --run release-12
      headrace approve -A app.py release-12 DIGEST
    """
    _steer_one(target, run, lambda _, run: run.approve(digest), then, lambda snapshot: snapshot.graph)


def settle(
    run: RunId,
    node: Annotated[str, Argument(metavar="NODE", help="The node whose outcome is unknown.")],
    *,
    target: Target,
    result: Annotated[str | None, Option(metavar="VALUE", help="It took effect, and this is its result.")] = None,
    error: Annotated[str | None, Option(metavar="TEXT", help="It did not take effect, for this reason.")] = None,
    as_json: AsJson = False,
) -> None:
    """Record what an unknown outcome turned out to be.

    Then `retry` the run.

    \b
      headrace settle -A app.py order-17 charge --result ch_81
      headrace settle -A app.py order-17 charge --error 'the bank has no record of it'
    """
    if (result is None) == (error is None):
        raise HeadraceError("invalid_usage", "Give --result if the node took effect, or --error if it did not.")

    def send(client: Client, run: Run[Any]) -> str:
        if result is None:
            return run.settle(node, error=error)
        action = target.app and target.app.find(subject(Snapshot(client.link, run.id).row(node).node.op))
        return run.settle(
            node, action.signature.result.parse(result, "--result") if action else from_text(result, None)
        )

    id = _steer_one(target, run, send, Then(as_json=as_json))
    with target.look() as client:
        view = View.of(client.link, id)
        with suppress(HeadraceError):  # a parent has expired
            while view.status.parent and not view.unsettled:
                view = View.of(client.link, view.status.parent)
    if view.status.state == "failed":
        note(view.way_on(target))


def cancel(runs: RunIds = None, *, target: Target, bulk: Bulk, as_json: AsJson = False) -> None:
    """Stop runs and their children, and undo what can be.

    \b
      headrace cancel -A app.py 4f2c9a17e0b3d85c6a1f7e24
      headrace cancel -A app.py --flow article --tag backfill --dry-run
    """
    _steer(target, runs, bulk, _UNFINISHED, lambda _, run: run.cancel(), Then(as_json=as_json))


def pause(runs: RunIds = None, *, target: Target, bulk: Bulk, as_json: AsJson = False) -> None:
    """Start nothing new in runs, until they are resumed.

    \b
      headrace pause -A app.py 4f2c9a17e0b3d85c6a1f7e24
      headrace pause -A app.py --flow article
    """
    _steer(target, runs, bulk, _UNFINISHED, lambda _, run: run.pause(), Then(as_json=as_json))


def resume(runs: RunIds = None, *, target: Target, bulk: Bulk, then: Then) -> None:
    """Let paused runs go on.

    \b
      headrace resume -A app.py 4f2c9a17e0b3d85c6a1f7e24 --wait
      headrace resume -A app.py --all
    """
    _steer(target, runs, bulk, _UNFINISHED, _resume, then)


def retry(
    runs: RunIds = None,
    *,
    target: Target,
    replan: Annotated[bool, Option("--replan", help="Move to the plan that today's code makes.")] = False,
    bulk: Bulk,
    then: Then,
) -> None:
    """Go on from what failed, keeping what succeeded.

    \b
      headrace retry -A app.py 4f2c9a17e0b3d85c6a1f7e24 --wait
      headrace retry -A app.py --flow article --state failed --replan
    """
    _steer(target, runs, bulk, _RETRYABLE, lambda _, run: run.retry(replan), then)


def _steer_one(
    target: Target,
    given: str,
    request: Request,
    then: Then,
    ready: Callable[[Snapshot], object] | None = None,
    retried: bool = False,
) -> str:
    """Gives the run's id. An embedded run is first carried on until it is `ready` for the request."""
    with target.look() as client:  # so that a wrong id serves nothing
        id = run_id(client, given)
    with target.serve() if then.wait else target.steer() as client:
        run = client.get(id)
        if ready and target.servable:
            with interruptible(target, client, run) if then.wait else nullcontext():
                carry(client.link, id, ready)
        verdict = _verdict(client, run, request, then)
        if verdict in _MEANINGS:
            note(_MEANINGS[verdict])
        follows = then.wait and (verdict not in ("closed", "refused") or run.done())
        ending = await_ending(target, client, run, retried=retried) if follows else None
        idle = target.embedded and verdict == "accepted" and not ending
        hint = View.of(client.link, id).serving_hint(target) if idle else None
    if ending:
        ending.report(target, then.as_json)
    else:
        show_json({"id": id, "verdict": verdict}) if then.as_json else show(verdict)
    if hint:
        note(hint)
    if verdict == "refused":
        raise typer.Exit(2)
    if verdict == "closed" and not (ending and request is _resume):
        raise typer.Exit(1)
    return id


def _verdict(client: Client, run: Run[Any], request: Request, then: Then) -> str:
    """A refusal doesn't keep one who came to wait from learning how the run ended."""
    try:
        return request(client, run)
    except HeadraceError as error:
        if not then.wait or error.code.startswith("store_") or not run.done():
            raise
        complain(str(error))
        return "refused"


def _resume(_: Client, run: Run[Any]) -> str:
    """With --wait, it is no failure that the run has succeeded meanwhile: nothing that was asked for is lost."""
    return run.resume()


def _steer(
    target: Target, ids: list[str] | None, bulk: Bulk, states: Sequence[RunState], request: Request, then: Then
) -> None:
    if bool(ids) == bool(bulk.all or bulk.flow or bulk.state or bulk.tag):
        raise HeadraceError("invalid_usage", "Give runs' ids, or else choose them by --flow, --state, --tag or --all.")
    if ids and len(ids) == 1 and not bulk.dry_run:
        _steer_one(target, ids[0], request, then, retried=states == _RETRYABLE)
        return
    if then.wait:
        raise HeadraceError("invalid_usage", "--wait is for one run, given by its id.")
    with target.look() as client:
        chosen = list(dict.fromkeys(run_id(client, id) for id in ids)) if ids else _matching(client, bulk, states)
    verdicts = dict.fromkeys(chosen, "untouched") if bulk.dry_run else _ask_each(target, chosen, request)
    if then.as_json:
        show_json([{"id": id, "verdict": verdict} for id, verdict in verdicts.items()])
    elif verdicts:
        show("\n".join(id if bulk.dry_run else f"{id}  {verdict}" for id, verdict in verdicts.items()))
    note(f"{counted(len(verdicts), 'run')} matched.")
    if "refused" in verdicts.values() or (ids and "closed" in verdicts.values()):
        raise typer.Exit(1)


def _matching(client: Client, bulk: Bulk, states: Sequence[RunState]) -> list[str]:
    """Listed in full first, since steering moves runs between the indexes that are being read."""
    check_flow(client, bulk.flow)
    if bulk.state:
        found = [Survey(client.link).find(bulk.flow, bulk.state, bulk.tag)]
    else:
        found = [find_runs(client.link, bulk.flow, state, bulk.tag) for state in states]
    return list(dict.fromkeys(run.id for runs in found for run in runs))


def _ask_each(target: Target, ids: list[str], request: Request) -> dict[str, str]:
    """One run's refusal doesn't hold up the others."""
    verdicts = {}
    with target.steer() as client:
        for id in ids:
            try:
                verdicts[id] = request(client, client.get(id))
            except HeadraceError as error:
                if error.code in ("store_unavailable", "cancel_request_failed"):
                    raise
                complain(f"{id}: {error}")
                verdicts[id] = "refused"
    return verdicts
