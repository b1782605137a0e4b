"""What a node reads from the workspace, and how what it wrote gets there."""

from dataclasses import replace
from functools import partial

from headrace_core.errors import Failure
from headrace_core.failures import failure
from headrace_core.flow.graph import Call, Child, Each, Files
from headrace_core.packing import stow
from headrace_core.plan.files.filesets import Tree, coverage
from headrace_core.workspace import Changes, Manifest, stow_files, unstow_files
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step
from headrace_scheduler.machine.versions import Versions

MAX_REBASES = 3


def workspace(run: Run, step: Step) -> Versions:
    if run.files is None:
        load = step.host.load
        run.files = Versions(unstow_files(run.origin.workspace, load), unstow_files(run.header.changes, load))
        records = [cell.record for cell in run.root.walk() if cell.record.changes and cell.record.state == "succeeded"]
        for record in sorted(records, key=lambda record: record.version):
            run.files.commit(unstow_files(record.changes, load), record.version)
    return run.files


def reads(run: Run, cell: Cell, step: Step) -> Manifest:
    if not cell.node.files or cell.role != "call":
        return {}
    files = workspace(run, step)
    cell.record.version = files.version
    return files.select(cell.node.files.effects.reads)


def packed(files: Changes | Manifest, owner: str, step: Step) -> bytes:
    """Pack files for a owner, who then holds their contents."""
    step.reference(owner, b"", [file.digest for file in files.values() if file])
    return stow_files(files, partial(step.stash, owner))


def produced(run: Run, owner: str, step: Step) -> bytes:
    return packed(workspace(run, step).produced, owner, step) if run.graph.has_files or run.header.changes else b""


def succeed(run: Run, cell: Cell, value: bytes, changes: bytes, step: Step) -> None:
    """Settle a node together with its writes, unless another lane has written the same paths meanwhile."""
    record, declared = cell.record, cell.node.files
    if not declared or cell.role != "call":
        record.changes = changes if declared else b""
        return run.succeed(cell, value, step)
    files, reported = workspace(run, step), unstow_files(changes, step.host.load)
    written = _meant(run, cell, declared, files, reported)
    # Even if the node goes no further, the value says that it has had its effect, and is owed an undo.
    record.value, record.changes = value, b""
    if obstacle := files.obstacle(written):
        path, other = obstacle
        message = (
            f"It wrote {path!r}, but the workspace has the file {other!r}, and no name can be both a file and a "
            f"folder. Add {other!r} to `removes`, or write elsewhere."
        )
        return run.fail(cell, failure("invalid_path", message, path=path), step)
    record.changes = changes if written == reported else packed(written, run.owner, step)
    if declared.laned and (clashes := files.clashes(written, record.version)):
        return _resolve(run, cell, declared, clashes[0], step)
    if written:  # `workspace` finds a version again only by its changes
        record.version = files.commit(written)
    return run.succeed(cell, value, step)


def merge_input(run: Run, merge: Cell, step: Step) -> bytes:
    """For each path that clashes: what the second lane saw, what the first left, and what the second wrote."""
    files, record = workspace(run, step), merge.frame[merge.index].record
    merge.record.version = files.version
    written = unstow_files(record.changes, step.host.load)
    paths = files.clashes(written, record.version)
    versions = [(path, files.as_of(record.version, path), files.files.get(path), written[path]) for path in paths]
    return stow(versions, partial(step.stash, run.owner))


def merged(run: Run, cell: Cell, step: Step) -> None:
    """Go on with a node whose merge may have ended. If a third lane wrote meanwhile, it merges again."""
    merge, load = cell.aide("merge"), step.host.load
    if merge and merge.record.state == "succeeded":
        changes = unstow_files(cell.record.changes, load) | unstow_files(merge.record.changes, load)
        cell.record.version = merge.record.version
        succeed(run, cell, cell.record.value, packed(changes, run.owner, step), step)
    elif merge and merge.record.state == "failed" and merge.record.failure:
        _give_up(run, cell, merge.record.failure, step)


def strays(cell: Cell, changes: Changes) -> list[str]:
    """The paths that a child changed although its node doesn't declare them.

    One whose node declares no files has a workspace to itself. Any child may make a file and remove it again.
    """
    if not cell.node.files:
        return []
    effects = cell.node.files.effects
    declared, given = coverage((*effects.writes, *effects.removes)), coverage(effects.reads)
    return [path for path, file in changes.items() if not declared(path) and (file or given(path))]


def _meant(run: Run, cell: Cell, declared: Files, files: Versions, reported: Changes) -> Changes:
    """What a node's report means for this workspace. The report itself is cached, so it can't depend on that."""
    effects, seen = declared.effects, cell.record.version
    if isinstance(cell.node.op, Child):
        allowed = coverage((*effects.writes, *effects.removes))
        reported = {path: file for path, file in reported.items() if allowed(path)}
    if declared.laned:  # an output that it left as it found it gives way to another lane's
        idle = {path for path in files.clashes(reported, seen) if reported[path] == files.as_of(seen, path)}
        return {path: file for path, file in reported.items() if path not in idle}
    trees = [entry for entry in effects.writes if isinstance(entry, Tree)]
    in_each = any(isinstance(run.graph.nodes[head].op, Each) for head, _ in cell.frame.legs)
    if trees and isinstance(cell.node.op, Call) and not in_each:  # lanes and legs share a tree, so they only add to it
        return {**dict.fromkeys(files.select(trees)), **reported}
    return reported


def _resolve(run: Run, cell: Cell, declared: Files, path: str, step: Step) -> None:
    record, op = cell.record, cell.node.op
    if declared.runtime == "stop-merge" and isinstance(op, Call):
        run.update(cell, "running", "merge")
        return run.update(run.assist(cell, "merge", cell), "pending")
    if declared.runtime == "stop-merge":
        code, problem = "merge_conflict", "and a child run has no merge function"
    elif isinstance(op, Child) and (op.keyed or record.irreversible):
        code, problem = "lane_conflict", "and a child run with a key or an irreversible step can't run again"
    elif record.rebases == MAX_REBASES:
        code, problem = "lane_conflict", f"{MAX_REBASES + 1} times over"
    else:
        record.rebases += 1
        record.spent += not record.cached
        record.life += isinstance(op, Child)  # a new run, since the old one would give the same answer
        record.changes, record.cached = b"", False
        return run.start_over(cell)
    message = f"Another lane wrote {path!r} first, {problem}. Use conflict='serialize'."
    return _give_up(run, cell, failure(code, message, path=path), step)


def _give_up(run: Run, cell: Cell, cause: Failure, step: Step) -> None:
    """Fail the later lane. Its record keeps its side of each clash, under the name that a download gives it."""
    record = cell.record
    written = unstow_files(record.changes, step.host.load)
    clashes = workspace(run, step).clashes(written, record.version)
    kept = {f"{path}.conflict-{file.digest[:8]}": file for path in clashes if (file := written[path])}
    record.changes = packed(kept, run.owner, step)
    if kept:
        message = f"{cause.message} A download gives both versions, this node's as {next(iter(kept))!r}."
        cause = replace(cause, message=message, data={**cause.data, "kept": [*kept][:20]})
    run.fail(cell, cause, step)
