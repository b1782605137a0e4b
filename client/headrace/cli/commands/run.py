"""`run`, `start` and `result`."""

import time
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Annotated, Any, BinaryIO, Literal

from typer import FileBinaryRead, Option

from headrace.cli.inputs import arguments
from headrace.cli.inputs.messages import ActorMessages, unfit_option
from headrace.cli.inputs.options import AsJson, FlowName, Out, Pairs, RunId, Threads, Workspace, duration, moment
from headrace.cli.inputs.payloads import Payload, read_payloads
from headrace.cli.output import note, show, show_json
from headrace.cli.progress.follow import await_ending
from headrace.cli.target import Target, run_id
from headrace.client import Client
from headrace.starts.json_arguments import declared_flow, from_json
from headrace.starts.options import DERIVED
from headrace.units import counted
from headrace_core.errors import HeadraceError
from headrace_core.logs import configure_logging
from headrace_core.records import Reason

Timeout = Annotated[float | None, duration("Give up waiting after this long. The run is left as it is.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


@dataclass(frozen=True)
class Start:
    workspace: Workspace = None
    run_id: Annotated[str | None, Option(metavar="ID", help="If a run has this id already, it is joined.")] = None
    derive_id: Annotated[
        bool, Option("--derive-id", help="Make the id from the arguments, so that a repeat joins the same run.")
    ] = False
    priority: Annotated[int, Option(metavar="N", help="Higher runs first.")] = 0
    queue: Annotated[str | None, Option(metavar="NAME", help="In place of the action's or the flow's own.")] = None
    tenant: Annotated[str | None, Option(metavar="TEXT", help="Whose it is. Tenants take turns.")] = None
    weight: Annotated[int, Option(metavar="N", help="How many tasks the tenant gets in a turn.")] = 1
    tag: Annotated[list[str] | None, Option(metavar="TEXT", help="To find it by. May be repeated.")] = None
    approval: Annotated[bool, Option("--approval", help="Wait until someone approves the plan's digest.")] = False
    delay: Annotated[float | None, duration("Begin only after this long, such as 15m.")] = None
    at: Annotated[
        datetime | None, moment("Begin at this time, such as 2030-01-31T09:00. Local, if it has no offset.")
    ] = None
    deadline: Annotated[float | None, duration("Fail the run if it takes longer than this.")] = None

    def __post_init__(self) -> None:
        if self.derive_id and self.run_id is not None:
            raise HeadraceError("invalid_usage", "Give --run-id or --derive-id, not both.")

    def on(self, client: Client) -> Client:
        return client.with_options(
            run_id=DERIVED if self.derive_id else self.run_id,
            priority=self.priority,
            delay=self.delay or 0,
            at=self.at,
            deadline=self.deadline,
            approval=self.approval,
            workspace=self.workspace,
            tags=self.tag or (),
            queue=self.queue,
            tenant=self.tenant,
            weight=self.weight,
        )

    def send(self, client: Client, actor: ActorMessages, payloads: list[Payload]) -> list[str]:
        for option in fields(self):
            if option.name not in ("queue", "delay", "at") and getattr(self, option.name) != option.default:
                raise unfit_option("--" + option.name.replace("_", "-"))
        self.on(client)  # which refuses options that don't go together
        return actor.send(
            client, payloads, self.queue, self.at.timestamp() - time.time() if self.at else self.delay or 0
        )


def run(
    flow: FlowName,
    pairs: Pairs = None,
    *,
    target: Target,
    start: Start,
    out: Out = None,
    timeout: Timeout = None,
    threads: Threads = 8,
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"] | None, Option(help="Show the logs of the embedded services.")
    ] = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Start a flow, show its progress and print its result.

    With a URL the fleet runs it, and Ctrl-C only stops watching. With none it runs in this process, and Ctrl-C
    pauses it and waits for its running attempts.

    \b
      headrace run -A app.py article topic=plans
      headrace run -A app.py total 'prices=[3, 4.5]' --json
      headrace run -A build.py build --workspace src --out dist
    """
    actor = ActorMessages.of(target.app, flow)
    given = actor.checked(actor.from_pairs(pairs)) if actor else _given(target, flow, pairs, whole=True)
    if log_level:
        configure_logging(log_level)
    with target.serve(threads) as client:
        if given is None:
            given = arguments.from_pairs(client.starter.resolve(flow), pairs)
        target.warn_of_other_code(client, declared_flow(target.app, flow).name if target.app and not actor else "")
        started = client.get(*start.send(client, actor, [given])) if actor else start.on(client).start(flow, **given)
        if target.embedded and any(wait.reason == Reason.PAUSED for wait in started.status().waiting):
            started.resume()
        ending = await_ending(target, client, started, out, timeout, quiet)
    try:
        ending.report(target, as_json)
    finally:
        target.repeat_warning_of_other_code()


def start(
    flow: FlowName,
    pairs: Pairs = None,
    *,
    target: Target,
    source: Annotated[
        FileBinaryRead | None,
        Option("--from", metavar="FILE", help="Start a run for each object in JSON or JSON Lines. '-' is stdin."),
    ] = None,
    start: Start,
    as_json: AsJson = False,
) -> None:
    """Start runs and print their ids, without waiting.

    With --from, every payload is checked before any run starts, and NAME=VALUE fills in what a payload leaves out.

    \b
      headrace start -A app.py article topic=plans --tag weekly
      headrace start -A app.py article --from topics.jsonl --derive-id
      headrace start --app-name docs --url redis://localhost article topic=plans
    """
    if actor := ActorMessages.of(target.app, flow):
        ids = _send_messages(target, actor, pairs, source, start)
    else:
        ids = _start_runs(target, flow, pairs, source, start)
    if as_json:
        show_json([{"id": id} for id in ids] if source else {"id": ids[0]})
    elif ids:
        show("\n".join(ids))
    if source:
        note(f"Started {counted(len(set(ids)), 'run')}.")
    if target.embedded and ids:
        note(target.serving_hint(ids[-1]))


def result(
    run: RunId,
    *,
    target: Target,
    out: Out = None,
    timeout: Timeout = None,
    quiet: Quiet = False,
    as_json: AsJson = False,
) -> None:
    """Wait for a run, and print its result.

    On the embedded store, with -A, this carries an unfinished run on to its end.

    \b
      headrace result -A app.py 4f2c9a17e0b3d85c6a1f7e24
      headrace result -A app.py last --timeout 30s --out dist
    """
    with target.look() as client:
        id = run_id(client, run)
        unfinished = not client.get(id).done()
    if unfinished and target.embedded and not target.servable:
        note("Embedded runs move only while their store is served. Add -A to serve it here.")
    with target.serve() if unfinished and target.servable else target.look() as client:
        ending = await_ending(target, client, client.get(id), out, timeout, quiet or not unfinished)
    ending.report(target, as_json)


def _start_runs(target: Target, flow: str, pairs: list[str] | None, source: BinaryIO | None, start: Start) -> list[str]:
    _given(target, flow, pairs, whole=source is None)
    with target.connect() as client:
        found = client.starter.resolve(flow)
        shared = arguments.from_pairs(found, pairs)

        def convert(payload: Payload) -> Payload:
            merged = shared | from_json(found, payload)
            arguments.check(found, merged)
            return merged

        payloads = read_payloads(source.read(), source.name, convert) if source else [shared]
        if len(payloads) > 1 and start.run_id is not None:
            message = f"--run-id names one run, and there are {len(payloads):,} payloads. Use --derive-id, or neither."
            raise HeadraceError("invalid_usage", message)
        target.warn_of_other_code(client, found.name)
        return [run.id for run in start.on(client).start_many(flow, payloads)]


def _send_messages(
    target: Target, actor: ActorMessages, pairs: list[str] | None, source: BinaryIO | None, start: Start
) -> list[str]:
    shared = actor.from_pairs(pairs)

    def convert(payload: Payload) -> Payload:
        return actor.checked(shared | payload)

    payloads = read_payloads(source.read(), source.name, convert) if source else [convert({})]
    with target.connect() as client:
        return start.send(client, actor, payloads)


def _given(target: Target, name: str, pairs: list[str] | None, *, whole: bool) -> dict[str, Any] | None:
    """With the code at hand, a mistake is refused before any store is opened or served."""
    if target.app is None:
        return None
    flow = declared_flow(target.app, name)
    given = arguments.from_pairs(flow, pairs)
    if whole:
        arguments.check(flow, given)
    return given
