"""What a node reads from the workspace, and how what it wrote gets there."""

from functools import partial

from headrace_core.failures import failure
from headrace_core.packing import stow
from headrace_core.plan import covers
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


def packed(files: Changes | Manifest, holder: str, step: Step) -> bytes:
    """Pack files for a holder, who then holds their contents."""
    step.hold(holder, b"", [file.digest for file in files.values() if file])
    return stow_files(files, partial(step.stash, holder))


def produced(run: Run, holder: str, step: Step) -> bytes:
    return packed(workspace(run, step).produced, holder, step) if run.graph.has_files or run.header.changes else b""


def succeed(run: Run, cell: Cell, value: bytes, changes: bytes, step: Step) -> None:
    """Settle a node together with its writes, unless another lane has written the same paths meanwhile."""
    record, declared = cell.record, cell.node.files
    if not changes or not declared or cell.role != "call":
        record.changes = changes if declared else b""
        return run.succeed(cell, value, step)
    files, written = workspace(run, step), unstow_files(changes, step.host.load)
    if declared.laned:  # a declared output that the attempt left as it found it can't clash
        same = {
            path
            for path in files.clashes(written, record.version)
            if written[path] == files.as_of(record.version, path)
        }
        if same:
            written = {path: file for path, file in written.items() if path not in same}
            changes = packed(written, run.holder, step)
    clashes = files.clashes(written, record.version) if declared.laned else []
    record.changes = changes
    if not clashes:
        record.version = files.commit(written)
        run.succeed(cell, value, step)
    elif declared.runtime == "stop-merge":
        record.value = value
        run.update(cell, "running", "merge")
        run.assist(cell, "merge", cell)
    elif record.rebases < MAX_REBASES:
        record.rebases += 1
        record.spent += 1
        record.changes = b""
        run.start_over(cell)
    else:
        message = f"Other lanes wrote {clashes[0]!r} first, {MAX_REBASES + 1} times over. Use conflict='serialize'."
        run.fail(cell, failure("lane_conflict", message, path=clashes[0]), step)
    return None


def merge_input(run: Run, merge: Cell, step: Step) -> bytes:
    """For each path that clashes: what the second lane saw, what the first left, and what the second wrote."""
    files, record = workspace(run, step), merge.frame[merge.index].record
    merge.record.version = files.version
    written = unstow_files(record.changes, step.host.load)
    paths = files.clashes(written, record.version)
    versions = [(path, files.as_of(record.version, path), files.files.get(path), written[path]) for path in paths]
    return stow(versions, partial(step.stash, run.holder))


def merged(run: Run, cell: Cell, step: Step) -> None:
    """Go on with a node whose merge may have ended. If a third lane wrote meanwhile, it merges again."""
    merge, load = cell.aide("merge"), step.host.load
    if merge and merge.record.state == "succeeded":
        changes = unstow_files(cell.record.changes, load) | unstow_files(merge.record.changes, load)
        cell.record.version = merge.record.version
        succeed(run, cell, cell.record.value, packed(changes, run.holder, step), step)
    elif merge and merge.record.state == "failed" and merge.record.failure:
        run.fail(cell, merge.record.failure, step)


def strays(cell: Cell, changes: Changes) -> list[str]:
    """The paths that a child changed although its node doesn't declare them."""
    if not cell.node.files:
        return []
    effects = cell.node.files.effects
    declared = (*effects.writes, *effects.removes)
    return [path for path in changes if not any(covers(entry, path) for entry in declared)]
