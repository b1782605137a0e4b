"""The command that puts a message in a mailbox."""

from typing import Annotated, Any

from typer import Argument, Option

from headrace.cli.inputs import arguments
from headrace.cli.inputs.options import Pairs
from headrace.cli.output import note, show, show_json
from headrace.cli.progress.follow import await_ending
from headrace.cli.requests import Then, steer_one
from headrace.cli.target import NotedTarget
from headrace.client import Client
from headrace.inputs.parsing import from_text
from headrace.run import Run
from headrace.runs.snapshot import Snapshot
from headrace.sending import schemas_of
from headrace.starts.keyed_sends import first_plan
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Graph


def send(
    to: Annotated[str, Argument(metavar="RUN", help="A run's id, or 'last'. With --key, a flow.")],
    name: Annotated[str, Argument(metavar="NAME", help="What the flow gives to hr.receive.")],
    value: Annotated[str | None, Argument(metavar="VALUE", help="Text or JSON, read by the receive's type.")] = None,
    pairs: Pairs = None,
    *,
    target: NotedTarget,
    key: Annotated[
        str | None, Option(metavar="TEXT", help="Send to the flow's unfinished run for this key, or start one.")
    ] = None,
    id: Annotated[str | None, Option(metavar="TEXT", help="A repeat with the same id delivers nothing more.")] = None,
    then: Then,
) -> None:
    """Send a message to a run's mailbox.

    With --key it prints the id of the run, and NAME=VALUE are the arguments with which one would be started.

    \b
      headrace send -A app.py 4f2c9a17e0b3d85c6a1f7e24 say hello
      headrace send -A app.py chat say hello user=ada --key ada --id msg-17
    """

    def to_run(client: Client, run: Run[Any]) -> str:
        return run.send(name, _read(value, name, Snapshot(client.connection, run.id).graph), id)

    if key is None:
        if pairs:
            raise HeadraceError("invalid_usage", "Give the value as one word. A flow's arguments need --key.")
        steer_one(target, to, to_run, then, lambda snapshot: snapshot.graph)
        return
    target.connect().close()  # It may start a run, so an embedded store must be created if there is none.
    with target.serve() if then.wait else target.steer() as client:
        flow = client.starter.resolve(to)
        given = arguments.from_pairs(flow, pairs)
        built = first_plan(flow, given)
        run = client.with_options(message_id=id).send(key, to, name, _read(value, name, built and built.graph), **given)
        ending = await_ending(target, client, run) if then.wait else None
    if ending:
        ending.report(target, then.as_json)
        return
    show_json({"id": run.id}) if then.as_json else show(run.id)
    if target.embedded:
        note(target.serving_hint(run.id))


def _read(text: str | None, name: str, graph: Graph | None) -> Any:
    schemas = schemas_of(graph, name)
    return None if text is None else from_text(text, schemas[0] if len(schemas) == 1 else None)
