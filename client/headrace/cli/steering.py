"""The commands that ask something of a run, and print the scheduler's verdict."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer
from typer import Argument, Option

from headrace.cli.arguments import from_text
from headrace.cli.following import await_ending
from headrace.cli.options import AsJson, Filter, RunId
from headrace.cli.output import complain, counted, note, show, show_json
from headrace.cli.target import Target
from headrace.client import Client
from headrace.listing import find_runs
from headrace.run import Run
from headrace.snapshot import Snapshot
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Wait, subject
from headrace_core.messages import RunState
from headrace_core.plan.text import some

Request = Callable[[Client, Run[Any]], str]
RunIds = Annotated[list[str] | None, Argument(metavar="RUN", help="Runs' ids. Or choose them by filter.")]

_UNFINISHED: tuple[RunState, ...] = ("queued", "running", "waiting")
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

    _steer_one(target, run, send, then)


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

    def send(client: Client, run: Run[Any]) -> str:
        questions = [wait for wait in run.status().waiting if wait.reason == "person"]
        meant = [wait for wait in questions if not names or names[0] in (wait.name, wait.node)]
        if not meant:
            others = f"It asks: {some([wait.name for wait in questions])}." if questions else "See its `status`."
            called = f" called {names[0]!r}" if names else ""
            raise HeadraceError("answer_not_open", f"Run {run.id} has no open question{called}. {others}")
        if len(meant) > 1:
            nodes = some([wait.node for wait in meant], 10)
            raise HeadraceError("ambiguous_signal", f"Several questions are open. Name one before the answer: {nodes}.")
        if not names and value in (meant[0].name, meant[0].node):
            raise HeadraceError("invalid_usage", f"{value!r} is the question's name. Give the answer after it.")
        return client.complete(meant[0].token or "", from_text(value, meant[0].schema))

    _steer_one(target, run, send, then)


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
    _steer_one(target, run, lambda _, run: run.approve(digest), then)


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

    _steer_one(target, run, send, Then(as_json=as_json))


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
    _steer(target, runs, bulk, _UNFINISHED, lambda _, run: run.resume(), then)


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
    _steer(target, runs, bulk, ("failed",), lambda _, run: run.retry(replan), then)


def _steer_one(target: Target, id: str, request: Request, then: Then) -> None:
    with target.look() as client:  # so that a wrong id serves nothing
        client.get(id)
    with target.serve() if then.wait else target.steer() as client:
        run = client.get(id)
        verdict = request(client, run)
        if verdict in _MEANINGS:
            note(_MEANINGS[verdict])
        ending = await_ending(target, client, run) if then.wait and verdict != "closed" else None
        idle = target.embedded and verdict == "accepted" and not ending and _can_move(run)
    if ending:
        ending.report(target, then.as_json)
        return
    show_json({"id": id, "verdict": verdict}) if then.as_json else show(verdict)
    if idle:
        note(f"Embedded runs move only while their store is served: {target.command('result', id)}")
    if verdict == "closed":
        raise typer.Exit(1)


def _can_move(run: Run[Any]) -> bool:
    status = run.status()
    return status.state in _UNFINISHED and all(wait.reason != "paused" for wait in status.waiting)


def _steer(
    target: Target, ids: list[str] | None, bulk: Bulk, states: Sequence[RunState], request: Request, then: Then
) -> None:
    if bool(ids) == bool(bulk.all or bulk.flow or bulk.state or bulk.tag):
        raise HeadraceError("invalid_usage", "Give runs' ids, or else choose them by --flow, --state, --tag or --all.")
    if ids and len(ids) == 1 and not bulk.dry_run:
        _steer_one(target, ids[0], request, then)
        return
    if then.wait:
        raise HeadraceError("invalid_usage", "--wait is for one run, given by its id.")
    with target.look() as client:
        chosen = [client.get(id).id for id in ids] if ids else _matching(client, bulk, states)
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
    found = (find_runs(client.link, bulk.flow, state, bulk.tag) for state in ([bulk.state] if bulk.state else states))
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
