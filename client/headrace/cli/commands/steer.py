"""The commands that ask something of a run."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

from headrace.answering import Answering, matching
from headrace.bulk import UNFINISHED
from headrace.cli.commands import check
from headrace.cli.inputs.options import AsJson, RunId
from headrace.cli.output import note
from headrace.cli.progress.report import View
from headrace.cli.requests import Bulk, Then, resume_run, steer, steer_one, steer_queue
from headrace.cli.settling import BulkSettle, settle_matching
from headrace.cli.target import NotedTarget
from headrace.client import Client
from headrace.inputs.parsing import checked, from_text, result_from
from headrace.run import Run
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.runs.wait_text import in_brief
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Wait
from headrace_core.plan.text import some
from headrace_core.records import Reason
from headrace_core.values.display.masking import Masker

RunIds = Annotated[list[str] | None, Argument(metavar="RUN", help="Runs' ids, or 'last'. Or choose them by filter.")]
Queue = Annotated[str | None, Option(metavar="NAME", help="A whole queue, in place of runs.")]


def signal(
    run: RunId,
    name: Annotated[str, Argument(metavar="NAME", help="The wait's name or, if several share it, its node's id.")],
    value: Annotated[str | None, Argument(metavar="VALUE", help="Text or JSON, read by the wait's type.")] = None,
    *,
    target: NotedTarget,
    then: Then,
) -> None:
    """Open a gate, or send a value to a wait.

    \b
      headrace signal -A app.py 4f2c9a17e0b3d85c6a1f7e24 ship
      headrace signal -A app.py order-17 payment '{"amount": 12.5}' --wait
    """

    def send(client: Client, run: Run[Any]) -> str:
        look = Answering(client.connection, run.id, target.author, target.command)
        if verdict := look.too_late(name, partial(_value, value)):
            return verdict
        at_node = (wait for wait in look.status.waiting if wait.token and wait.node == name)
        if wait := look.question(name) or next(at_node, None):
            return look.send(wait, _value(value, wait))
        typed = (op for op in look.snapshot.ops if isinstance(op, Wait) and op.name == name and op.schema)
        waits = (
            Waiting(Reason.PERSON if op.attempts else Reason.SIGNAL, name, schema=json.loads(op.schema)) for op in typed
        )
        return look.send(name, _value(value, next(waits, Waiting(Reason.SIGNAL, name))))

    def has_wait(snapshot: Snapshot) -> bool:
        """By name, a signal is kept until the run gets there. A node has an address only once it waits."""
        if name.startswith("root."):
            return any(wait.node == name for wait in snapshot.status().waiting)
        return snapshot.graph is not None

    steer_one(target, run, send, then, has_wait)


def answer(
    run: RunId,
    words: Annotated[
        list[str],
        Argument(metavar="[QUESTION] VALUE", help="The question's id, as `status` shows it, or its name; the answer."),
    ],
    *,
    target: NotedTarget,
    then: Then,
) -> None:
    """Answer a run's question.

    Without the question's id, it is refused if it could be meant for another question that the run has asked.

    \b
      headrace answer -A app.py order-17 refund@5d1c09e2 yes
      headrace answer -A app.py 4f2c9a17e0b3d85c6a1f7e24 yes
      headrace answer -A app.py order-17 reason 'out of stock' --wait
    """
    *names, value = words
    if len(names) > 1:
        raise HeadraceError("invalid_usage", "Give the answer as one word. Put quotes around text that has spaces.")

    given = names[0] if names else None

    def send(client: Client, run: Run[Any]) -> str:
        look = Answering(client.connection, run.id, target.author, target.command)
        status = look.status
        if not names and matching(status.waiting, value):
            raise HeadraceError("invalid_usage", f"{value!r} is the question's name. Give the answer after it.")
        if verdict := look.too_late(given, partial(_value, value)):
            return verdict
        if not (meant := look.question(given)):
            if not matching(status.waiting, None):
                look.check_children()
                if verdict := look.too_late_by_name(given, partial(_value, value)):
                    return verdict
            if questions := [wait.name for wait in status.waiting if wait.reason == Reason.PERSON]:
                others = f"It asks: {some(questions)}."
            elif target.servable and not then.wait and status.state in UNFINISHED:
                others = "If actions come before it, add --wait to run them here."
            else:
                others = f"It is {status.state} {in_brief(status.waiting)}".rstrip() + ". See its `status`."
            called = f" called {names[0]!r}" if names else ""
            raise HeadraceError("answer_not_open", f"Run {run.id} has no open question{called}. {others}")
        return look.send(meant, _value(value, meant))

    steer_one(target, run, send, then, lambda snapshot: matching(snapshot.status().waiting, given))


def approve(
    run: RunId,
    digest: Annotated[str, Argument(metavar="DIGEST", help="Of the plan that you reviewed, as `plan` shows it.")],
    *,
    target: NotedTarget,
    then: Then,
) -> None:
    """Let a run that was started with --approval begin.

    \b
      headrace plan -A app.py --run release-12
      headrace approve -A app.py release-12 DIGEST
    """
    steer_one(target, run, lambda _, run: run.approve(digest), then, lambda snapshot: snapshot.graph)


def reject(
    run: RunId,
    digest: Annotated[str, Argument(metavar="DIGEST", help="Of the plan that you reviewed, as `plan` shows it.")],
    *,
    target: NotedTarget,
    reason: Annotated[str, Option(metavar="TEXT", help="Goes into the failure's message.")] = "",
    then: Then,
) -> None:
    """Refuse a plan that waits for approval. An async flow gets an error at its await, and another run fails.

    \b
      headrace reject -A app.py release-12 DIGEST --reason "wrong region"
    """
    steer_one(target, run, lambda _, run: run.reject(digest, reason), then, lambda snapshot: snapshot.graph)


def settle(
    run: Annotated[str | None, Argument(metavar="RUN", help="A run's id, or 'last'. Or choose runs by filter.")] = None,
    node: Annotated[str | None, Argument(metavar="NODE", help="That run's node whose outcome is unknown.")] = None,
    *,
    target: NotedTarget,
    result: Annotated[str | None, Option(metavar="VALUE", help="It took effect, and this is its result.")] = None,
    error: Annotated[str | None, Option(metavar="TEXT", help="It did not take effect, for this reason.")] = None,
    bulk: BulkSettle,
    as_json: AsJson = False,
) -> None:
    """Record what an unknown outcome turned out to be.

    Then `retry` the run. Until then, settling the node again corrects the record.

    With filters, it lists the unknown outcomes of the failed runs that match, and asks before it settles them all.

    \b
      headrace settle -A app.py order-17 charge --result ch_81
      headrace settle -A app.py order-17 charge --error 'the bank has no record of it'
      headrace settle -A app.py --flow receipt --since 2h --result null  # for an action that returns None
    """
    if (result is None) == (error is None) and not (bulk.dry_run and result is None):
        raise HeadraceError("invalid_usage", "Give --result if the node took effect, or --error if it did not.")
    if run is None and bulk.is_given:
        settle_matching(target, bulk, result, error, as_json)
        return
    if run is None or node is None or bulk.is_given or bulk.dry_run:
        message = "Give a run and its node, or else choose runs with --all or a filter. Only those take --dry-run."
        raise HeadraceError("invalid_usage", message)

    def send(client: Client, run: Run[Any]) -> str:
        if result is None:
            return run.settle(node, error=error)
        value = result_from(client.connection, run.id, node, result)
        if (verdict := run.settle(node, value)) == "accepted":
            note(f"Recorded the result {Masker().brief(value)}.")
        return verdict

    id, verdict = steer_one(target, run, send, Then(as_json=as_json))
    if verdict == "queued":  # The run doesn't show the settlement yet.
        return
    with target.look() as client:
        view = View.of(client.connection, id)
        with suppress(HeadraceError):  # a parent has expired
            while view.status.parent and not view.unsettled:
                view = View.of(client.connection, view.status.parent)
    if view.status.state == "failed":
        note(view.way_on(target))


def cancel(runs: RunIds = None, *, target: NotedTarget, bulk: Bulk, as_json: AsJson = False) -> None:
    """Stop runs and their children, and undo what can be.

    \b
      headrace cancel -A app.py 4f2c9a17e0b3d85c6a1f7e24
      headrace cancel -A app.py --flow article --tag backfill --dry-run
    """
    steer(target, runs, bulk, "cancel", lambda _, run: run.cancel(), Then(as_json=as_json))


def pause(
    runs: RunIds = None, *, target: NotedTarget, bulk: Bulk, queue: Queue = None, as_json: AsJson = False
) -> None:
    """Start nothing new in runs, or from a queue, until resumed.

    \b
      headrace pause -A app.py 4f2c9a17e0b3d85c6a1f7e24
      headrace pause -A app.py --flow article
      headrace pause -A app.py --queue mail
    """
    if queue is None:
        steer(target, runs, bulk, "pause", lambda _, run: run.pause(), Then(as_json=as_json))
    else:
        steer_queue(target, queue, runs, bulk, Then(as_json=as_json), paused=True)


def resume(runs: RunIds = None, *, target: NotedTarget, bulk: Bulk, queue: Queue = None, then: Then) -> None:
    """Let paused runs, or a paused queue, go on.

    \b
      headrace resume -A app.py 4f2c9a17e0b3d85c6a1f7e24 --wait
      headrace resume -A app.py --all
      headrace resume -A app.py --queue mail
    """
    if queue is None:
        steer(target, runs, bulk, "resume", resume_run, then)
    else:
        steer_queue(target, queue, runs, bulk, then, paused=False)


def retry(
    runs: RunIds = None,
    *,
    target: NotedTarget,
    replan: Annotated[bool, Option("--replan", help="Move to the plan that today's code makes.")] = False,
    drifting: Annotated[bool, Option("--drifting", help="Replan the runs that `check` says would drift.")] = False,
    bulk: Bulk,
    then: Then,
) -> None:
    """Go on from what failed, keeping what succeeded.

    Every finished step keeps its result, cached or not. If its code or files have changed, start a new run.

    \b
      headrace retry -A app.py 4f2c9a17e0b3d85c6a1f7e24 --wait
      headrace retry -A app.py --flow article --state failed --replan
      headrace retry -A app.py --error ConnectionError --since 2h
      headrace retry -A app.py --drifting
    """
    if drifting and (runs or replace(bulk, flow=None).is_given):
        raise HeadraceError(
            "invalid_usage", "--drifting chooses the runs. Give it without ids or any filter but --flow."
        )
    found = check.drifting(target, bulk.flow) if drifting else None
    steer(target, runs, bulk, "retry", lambda _, run: run.retry(replan), then, replan or drifting, found)


def _value(text: str | None, wait: Waiting) -> Any:
    return checked(None if text is None else from_text(text, wait.schema), wait)
