"""`runs`, `status` and `events`."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

import typer
from typer import Option

from headrace.cli.inputs.options import AsJson, Filter, RunId
from headrace.cli.output import between, note, shortened, show, show_json, show_listing, table
from headrace.cli.progress.follow import follow
from headrace.cli.progress.report import View, arguments_text, failed_calls
from headrace.cli.target import Target, check_flow, run_id
from headrace.client import Client
from headrace.errors import expired
from headrace.runs.describing import Describer, Listed
from headrace.runs.events import Event, refused_request
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import ANSWERED, mark
from headrace.runs.status import NodeStatus
from headrace_core.messages import FINISHED

_MOST_NODES = 30


def runs(
    *,
    target: Target,
    only: Filter,
    limit: Annotated[int, Option("--limit", "-n", min=1, metavar="N", help="How many to list.")] = 20,
    as_json: AsJson = False,
) -> None:
    """List runs, newest first: by their end, or until then by their start.

    \b
      headrace runs -A app.py
      headrace runs -A app.py --flow article --state failed --json
      headrace runs -A app.py --text 10042 --since 7d
    """
    search = only.search()
    with target.look() as client:
        check_flow(client, only.flow)
        found = list(islice(search.runs(client.connection), min(limit, 2**31) + 1))
        listed = Describer(client.connection).describe(found[:limit])
    headings = ["run", "flow", "state", "started/ended", "took", "tags", *["waiting"] * any(r.waits for r in listed)]
    rows = [
        (r.id, r.flow, _state(r), r.ended or r.created, between(r.created, r.ended), ", ".join(r.tags), r.waits)
        for r in listed
    ]
    show_listing(listed, as_json, headings, [row[: len(headings)] for row in rows], "No runs.")
    if found[limit:]:
        note(f"There are more than these {limit:,}. Raise --limit to see them.")
    if search.stopped_early:
        note(search.stopped_early)


def status(
    run: RunId,
    *,
    target: Target,
    watch: Annotated[
        bool, Option("--watch", "-w", help="Show progress until it ends. Exit 1 unless it succeeds.")
    ] = False,
    nodes: Annotated[bool, Option("--nodes", help="List every node, however many there are.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a run: what it waits for, or why it failed.

    \b
      headrace status -A app.py last
      headrace status -A app.py 4f2c9a17e0b3d85c6a1f7e24 --watch
    """
    with target.look() as client:
        id = inspected(client, run)
        view = View.of(client.connection, id)
        if hint := view.serving_hint(target):
            note(hint)
        if watch and view.status.state not in FINISHED:
            view = follow(target, client, client.get(id))
        shown = MaskedRun.of(client.connection, id)
        arguments, failed = shown.arguments(), shown.failed_arguments()
    if as_json:
        show_json(vars(view.status) | {"arguments": arguments, "nodes": view.nodes, "failed_arguments": failed})
    else:
        every_node = nodes or len(view.nodes) <= _MOST_NODES
        show("\n\n".join(filter(None, _sections(view, arguments, failed, target, every_node))))
    if watch and view.status.state != "succeeded":
        raise typer.Exit(1)


def events(
    run: RunId,
    *,
    target: Target,
    failures: Annotated[bool, Option("--failures", help="List its earlier failures instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List who did what to a run, oldest first.

    \b
      headrace events -A app.py last
      headrace events -A app.py order-17 --failures --json
    """
    with target.look() as client:
        found = MaskedRun.of(client.connection, inspected(client, run)).events(failures=failures)
    rows = [(e.at, e.kind, e.by or "", e.node or "", shortened(_detail(e), 80), e.note or "") for e in found]
    show_listing(found, as_json, ["at", "kind", "by", "node", "detail", "note"], rows, "No earlier failures.")


def inspected(client: Client, given: str) -> str:
    """As `run_id`. An expired run would seem to have had no nodes or events, so it says why they are missing."""
    id = run_id(client, given)
    (head,) = client.connection.runs.heads([id])
    if head and head.header and head.header.expired:
        note(expired(id, "details").message)
    return id


def _detail(event: Event) -> str:
    if event.failure:
        asked = refused_request(event)
        heading = f"The {asked} was refused" if asked else event.failure.type or event.failure.code
        return f"{heading}: {event.failure.message}"
    return "" if event.value is None else json.dumps(event.value, ensure_ascii=False)


def _state(run: Listed) -> str:
    return f"{run.state}, outcome unknown" if run.outcome_unknown else run.state


def _sections(
    view: View, arguments: dict[str, object], failed: dict[str, dict[str, object]], target: Target, every_node: bool
) -> Iterator[str]:
    status = view.status
    facts = {
        "Run": status.id,
        "Flow": status.flow,
        "Given" if status.round <= 1 else "First given": arguments_text(arguments),
        "State": status.state,
        "Started": status.created,
        "Took": between(status.created, status.ended),
        "Nodes": view.nodes and view.counts(),
        "Priority": status.priority and str(status.priority),
        "Tags": ", ".join(status.tags),
        "Tenant": status.tenant,
        "Parent": status.parent,
        "Digest": status.digest,
        "Unread": ", ".join(f"{n:,} {name}" for name, n in Counter(m.name for m in status.unread).most_common(10)),
        "Successor": status.successor,
    }
    yield table((), [fact for fact in facts.items() if fact[1]])
    if view.nodes and every_node:
        yield table(("node", "state", "attempts", "took", "note"), map(_node_row, view.nodes))
    elif tallies := view.tallies():
        yield table(("action", "done", "of", "note"), [(t.name, t.done, t.total, t.detail) for t in tallies])
    yield failed_calls(failed, arguments)
    yield "\n".join(view.waits(target))
    yield "\n".join(view.failure(target))


def _node_row(node: NodeStatus) -> tuple[object, ...]:
    notes = [*node.notes]
    if node.failure:
        notes.append(f"{node.failure.type or node.failure.code}: {shortened(node.failure.message, 80)}")
    if node.child:
        notes.append(f"run {node.child}")
    if node.progress and node.kind == "each":
        notes.append("{:,} of {:,} items".format(*node.progress))
    elif node.progress and node.state == "running":
        notes.append("/".join(f"{figure:g}" for figure in node.progress if figure is not None))
    state = "answered" if ANSWERED in node.notes else mark(node)
    return node.id, state, node.attempts, between(node.started, node.ended), "; ".join(notes)
