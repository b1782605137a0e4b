"""`plan`: shows a flow's or a run's plan, or how it differs from another."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option

from headrace.cli.embedded import carry
from headrace.cli.inputs import arguments
from headrace.cli.inputs.app_loader import their_lines
from headrace.cli.inputs.options import AsJson, Pairs, Workspace
from headrace.cli.output import note, show, show_json, stdout_reserved
from headrace.cli.target import Target, run_id
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import mark
from headrace.runs.plan_code import with_loaded_code, with_recorded_code
from headrace.runs.snapshot import Snapshot
from headrace.starts.json_arguments import declared_flow
from headrace.starts.options import Options
from headrace.starts.upload import SourceFolder
from headrace.units import counted
from headrace_broker.fleet import live_members
from headrace_broker.folders import measure
from headrace_broker.store import Store
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.graph import Call, Graph
from headrace_core.flow.planning.build import graph_to_review
from headrace_core.flow.planning.pinning import whole_plan
from headrace_core.plan import Plan
from headrace_core.plan.draw.sketch import without_legs
from headrace_core.plan.text import some
from headrace_core.values import Codec
from headrace_core.values.display.masking import Masker, secrets_in
from headrace_core.workspace import Manifest, stow_files

Marks = dict[str, str]


def plan(
    flow: Annotated[str | None, Argument(metavar="FLOW", help="A flow, unless --run is given.")] = None,
    pairs: Pairs = None,
    *,
    target: Target,
    workspace: Workspace = None,
    run: Annotated[str | None, Option("--run", metavar="RUN", help="Show a run's own plan, with its states.")] = None,
    diff: Annotated[
        str | None, Option(metavar="FILE|RUN", help="Show what changed since a plan saved by --json, or a run's.")
    ] = None,
    only_cached: Annotated[bool, Option("--cached", help="List only the nodes that the cache would serve.")] = False,
    as_json: AsJson = False,
    mermaid: Annotated[bool, Option("--mermaid", help="Print a Mermaid diagram.")] = False,
    svg: Annotated[bool, Option("--svg", help="Print an SVG image.")] = False,
) -> None:
    """Show what would run, and what the cache would serve.

    No action runs. The digest is the one that `approve` takes, for a run with the same --workspace.

    \b
      headrace plan -A app.py article topic=plans
      headrace plan -A app.py article topic=plans --json > plan.json
      headrace plan -A app.py article topic=caches --diff plan.json
      headrace plan -A app.py --run last --svg > run.svg
    """
    if as_json + mermaid + svg > 1 or bool(diff) + only_cached + (mermaid or svg) > 1:
        message = "Give one of --json, --mermaid and --svg. --diff or --cached goes only with --json."
        raise HeadraceError("invalid_usage", message)
    if flow and not run:
        declared = declared_flow(target.code, flow)
        given = arguments.from_pairs(declared, pairs)
        folder = SourceFolder(workspace) if workspace else None
        graph = _built(declared, given, folder)
        files = _files(graph, folder)
        new = whole_plan(declared.name, graph, files, _masker(declared, given))
        marks, edited, first_to_run = ({}, set(), []) if diff else _cached(target, declared, given, files)
        unknown = _unknown_hits(new, graph, first_to_run)
        if edited and not only_cached:
            marks = _after_a_restart(new, graph, marks, edited)
        if diff or (as_json and not only_cached):
            with stdout_reserved():
                new = with_loaded_code(new, target.code)
    elif run and not flow:
        (new, marks), unknown = _of_run(target, run), ""
    else:
        raise HeadraceError("invalid_usage", "Name a flow, or give --run with a run's id, but not both.")

    if diff:
        old = _saved(Path(diff)) if _is_file(diff) else _of_run(target, diff)[0]
        changes = old.diff(new)
        show_json(msgspec.to_builtins(changes)) if as_json else show(str(changes))
        for given_run in filter(None, [run, None if _is_file(diff) else diff]):
            _note_drift(target, given_run)
        if flow and old.grounds.files and not workspace:
            note("Note: the earlier plan has input files. Give --workspace to compare them with today's.")
        return
    cached = [id for id, state in marks.items() if state == "cached"]
    if only_cached:
        show_json(cached) if as_json else show("\n".join(cached))
    elif as_json:
        show_json(json.loads(new.to_json()))
    else:
        show((new.mermaid if mermaid else new.svg if svg else new.tree)(marks))
    for diagnostic in new.diagnostics:
        note(f"Note: {diagnostic}")
    if cached and not run:
        note(f"The cache would serve {counted(len(cached), 'node')} before any action runs.")
    if unchecked := sum(state == "unchecked" for state in marks.values()):
        note(f"The cache would {'also ' * bool(cached)}serve {counted(unchecked, 'node')} if no file has changed.")
    if unknown:
        note(unknown)


def _built(flow: Runnable, given: dict[str, Any], folder: SourceFolder | None) -> Graph:
    bound = arguments.check(flow, given)
    try:
        with stdout_reserved():
            return graph_to_review(flow, bound, folder.glob if folder else None)
    except HeadraceError:
        raise
    except Exception as error:
        raise HeadraceError("plan_failed", f"The body of {flow.name} raised:\n{their_lines(error)}") from None


def _masker(flow: Runnable, given: dict[str, Any]) -> Masker:
    """Hides what a run with these arguments would hide. Records are decoded as dicts, so their fields are searched."""
    return Masker(lambda: secrets_in(Codec(lenient=True).decode(flow.app.values.encode(given))))


def _files(graph: Graph, folder: SourceFolder | None) -> Manifest:
    """The files that a start would upload. A plan and the cache need only their digests, so none is uploaded."""
    if folder is None:
        return {}
    try:
        return {path: measure(place, path) for path, place in folder.needed_by(graph).items()}
    except OSError as error:
        raise HeadraceError("invalid_path", f"Can't read {error.filename!r}: {error.strerror}.") from None


def _cached(
    target: Target, flow: Runnable, given: dict[str, Any], files: Manifest
) -> tuple[Marks, set[str], list[str]]:
    """The hits for the workers' code, the actions whose code is different here, and the first steps that would run."""
    if target.absent:
        return {}, set(), []
    from headrace_scheduler.preview import cache_hits

    try:
        with target.connect() as client, stdout_reserved():
            if not target.embedded:
                _note_missing_services(client.connection.store)
            edited = target.warn_of_other_code(client, flow.name)
            (submission,), _ = client.starter.prepare(flow, [((), given)], Options())
            submission.workspace = stow_files(files, lambda inline: inline)
            hits = cache_hits(target.code, client.connection.store, submission)
            marks = dict.fromkeys(hits.certain, "cached") | dict.fromkeys(hits.unchecked, "unchecked")
            return marks, edited, hits.first_to_run
    except HeadraceError as error:
        if error.code != "store_unavailable":
            raise
        note(f"What the cache would serve isn't shown. {error.message}")
        return {}, set(), []


def _unknown_hits(plan: Plan, graph: Graph, first_to_run: list[str]) -> str:
    """Says how many calls with a cache follow a step that has to run. Those in an `each` count once."""
    first = set(map(without_legs, first_to_run))
    awaited: dict[str, set[str]] = {}
    for node in plan.nodes:
        awaited[node.id] = {step for id in node.depends_on for step in (first & {id}) | awaited.get(id, set())}
    cacheable = (node.id for node in graph.nodes if isinstance(node.op, Call) and node.op.cache)
    if not (unknown := [steps for id in cacheable if (steps := awaited.get(id))]):
        return ""
    steps = set().union(*unknown)
    return (
        f"Whether the cache would serve {counted(len(unknown), 'later node')} can't be known until "
        f"{some(sorted(steps))} {'has' if len(steps) == 1 else 'have'} run."
    )


def _note_missing_services(store: Store) -> None:
    live = {advert.role for advert in live_members(store).values()}
    if missing := [role for role in ("scheduler", "worker") if role not in live]:
        commands = " and ".join(f"`headrace {role}`" for role in missing)
        note(f"No {' or '.join(missing)} is up, so a run may wait. Start {commands}.")


def _after_a_restart(plan: Plan, graph: Graph, hits: Marks, edited: set[str]) -> Marks:
    """Mark the calls of edited actions. What follows them may get other inputs, so it is no longer shown as a hit."""
    outdated = {node.id for node in graph.nodes if isinstance(node.op, Call) and node.op.action in edited}
    affected = set(outdated)
    for node in plan.nodes:
        if not affected.isdisjoint(node.depends_on):
            affected.add(node.id)
    kept = {id: state for id, state in hits.items() if affected.isdisjoint((id, without_legs(id)))}
    return kept | dict.fromkeys(outdated, "outdated")


def _of_run(target: Target, given: str) -> tuple[Plan, Marks]:
    with target.look() as client:
        run = client.get(run_id(client, given))
        if target.servable and run.plan() is None:
            with target.steer() as scheduled:
                carry(scheduled.connection, run.id, lambda snapshot: snapshot.graph)
        if (found := MaskedRun.of(client.connection, run.id).plan()) is None:
            raise HeadraceError("invalid_plan", f"Run {run.id} has no plan: {target.command('status', run.id)}")
        target.warn_of_other_code(client, found.flow)
        return with_recorded_code(found, client.connection, run.id), {node.id: mark(node) for node in run.nodes()}


def _note_drift(target: Target, given: str) -> None:
    """Report drift from the run's record, since a plan made here can't show what changed in the scheduler."""
    with target.look() as client:
        snapshot = Snapshot(client.connection, run_id(client, given))
        for drift, node in {row.drift: row.id for row in reversed(snapshot.rows) if row.drift}.items():
            note(f"Note: run {snapshot.origin.run} has drifted at {node}. In the scheduler, {drift}.")


def _is_file(name: str) -> bool:
    with suppress(OSError):
        return name.endswith(".json") or Path(name).exists()
    return False


def _saved(file: Path) -> Plan:
    try:
        saved = json.loads(file.read_bytes())
    except OSError as error:
        raise HeadraceError("invalid_plan", f"Can't read {str(file)!r}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise HeadraceError("invalid_plan", f"{file} is not JSON ({error}). Save a plan with `plan --json`.") from None
    return Plan.from_json(json.dumps(saved))
