"""What a node reads from the workspace, and how what it wrote gets there."""

from dataclasses import replace
from typing import NamedTuple

from headrace_core.errors import Failure
from headrace_core.failures import failure
from headrace_core.flow.graph import Each, Files, Op
from headrace_core.packing import pack
from headrace_core.plan.files.filesets import Tree
from headrace_core.records import EffectRecord, Reason
from headrace_core.workspace import Changes, Manifest, pack_files, unpack_files
from headrace_scheduler.machine import settling
from headrace_scheduler.machine.cells import Cell
from headrace_scheduler.machine.opening import open_side_call
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step
from headrace_scheduler.machine.versions import Versions

MAX_REBASES = 3

Writer = Cell[Op, EffectRecord]


class Writing(NamedTuple):
    """How a kind of node deals with the files that it writes."""

    owns_trees: bool
    """Whether writing a tree also removes the files in it that the node didn't write."""
    cannot_merge: str = ""
    cannot_rebase: str = ""
    """These end the message of the failure, if the node can't settle a clash in that way."""


def unpacked(run: Run, data: bytes) -> Changes:
    return unpack_files(run.unstow(data)[0])


def digests(run: Run, data: bytes) -> list[str]:
    """The blobs that hold the contents of some packed files."""
    return [file.digest for file in unpacked(run, data).values() if file]


def packed(run: Run, files: Changes | Manifest, step: Step, owner: str = "") -> bytes:
    """Pack files for an owner, by default the run's round, which then needs their contents."""
    data = step.stow(run, pack_files(files), owner)
    step.reference(owner or run.owner, b"", [file.digest for file in files.values() if file])
    return data


def workspace(run: Run) -> Versions:
    if run.files is None:
        records = [cell.record for cell in run.root.walk() if cell.record.state == "succeeded"]
        writers = [record for record in records if isinstance(record, EffectRecord) and record.changes]
        writers.sort(key=lambda record: record.version)
        stored = run.unstow(run.origin.workspace, run.header.changes, *(record.changes for record in writers))
        uploaded, inherited, *written = map(unpack_files, stored)
        run.files = Versions(uploaded, inherited)
        for record, changes in zip(writers, written, strict=True):
            run.files.commit(changes, record.version)
    return run.files


def reads(run: Run, cell: Writer) -> Manifest:
    if not cell.node.files or cell.role != "call":
        return {}
    files = workspace(run)
    cell.record.version = files.version
    return files.select(cell.node.files.effects.reads)


def produced(run: Run, owner: str, step: Step) -> bytes:
    """All that the run has changed in its workspace, packed for another owner."""
    return packed(run, workspace(run).produced, step, owner) if run.graph.has_files or run.header.changes else b""


def succeed(run: Run, cell: Writer, value: bytes, changes: bytes, writing: Writing, step: Step) -> None:
    """Settle a node together with its writes, unless another lane has written the same paths meanwhile.

    If this raises `Pending`, it has changed nothing.
    """
    record, declared = cell.record, cell.node.files
    if not declared or cell.role != "call":
        record.changes = changes if declared else b""
        return settling.succeed(run, cell, value, step)
    files, reported = workspace(run), unpacked(run, changes)
    written = _meant(run, cell, declared, reported, writing)
    # Even if the node goes no further, its value says that it has had its effect, and is owed an undo.
    if obstacle := files.obstacle(written):
        record.value, record.changes = value, b""
        return settling.fail(run, cell, _file_and_folder(*obstacle), step)
    clashes = files.clashes(written, record.version) if declared.laned else []
    if clashes and (conflict := _conflict(cell, declared, clashes[0], writing)):
        return _give_up(run, cell, value, written, conflict, step)
    record.changes, record.value = changes if written == reported else packed(run, written, step), value
    if not clashes:
        if written:  # `workspace` finds a version again only by its changes
            record.version = files.commit(written)
        return settling.succeed(run, cell, value, step)
    if declared.runtime == "stop-merge":
        run.update(cell, "running", Reason.MERGE)
        return run.update(open_side_call(run, cell, "merge", cell), "pending")
    record.rebases += 1
    record.changes = b""
    return run.start_over(cell)


def merge_input(run: Run, merge: Writer, writer: Writer, step: Step) -> bytes:
    """For each path that clashes: what the second lane saw, what the first left, and what the second wrote."""
    files, record = workspace(run), writer.record
    merge.record.version = files.version
    written = unpacked(run, record.changes)
    paths = files.clashes(written, record.version)
    versions = [(path, files.as_of(record.version, path), files.files.get(path), written[path]) for path in paths]
    return step.stow(run, pack(versions))


def merged(run: Run, cell: Writer, writing: Writing, step: Step) -> None:
    """Go on with a node whose merge may have ended. If a third lane wrote meanwhile, it merges again."""
    merge, record = cell.side_call("merge"), cell.record
    if merge and merge.record.state == "succeeded":
        changes = unpacked(run, record.changes) | unpacked(run, merge.record.changes)
        record.version = merge.record.version
        succeed(run, cell, record.value, packed(run, changes, step), writing, step)
    elif merge and merge.record.state == "failed" and merge.record.failure:
        _give_up(run, cell, record.value, unpacked(run, record.changes), merge.record.failure, step)


def _meant(run: Run, cell: Writer, declared: Files, reported: Changes, writing: Writing) -> Changes:
    """What a node's report means for this workspace. The report itself is cached, so it can't depend on that."""
    files, seen = workspace(run), cell.record.version
    if declared.laned:  # an output that it left as it found it gives way to another lane's
        idle = {path for path in files.clashes(reported, seen) if reported[path] == files.as_of(seen, path)}
        return {path: file for path, file in reported.items() if path not in idle}
    trees = [entry for entry in declared.effects.writes if isinstance(entry, Tree)]
    in_each = any(isinstance(run.graph.nodes[head].op, Each) for head, _ in cell.frame.legs)
    if trees and writing.owns_trees and not in_each:  # lanes and legs share a tree, so they only add to it
        return {**dict.fromkeys(files.select(trees)), **reported}
    return reported


def _file_and_folder(path: str, other: str) -> Failure:
    message = (
        f"It wrote {path!r}, but the workspace has the file {other!r}, and no name can be both a file and a "
        f"folder. Add {other!r} to `removes`, or write elsewhere."
    )
    return failure("invalid_path", message, path=path)


def _conflict(cell: Writer, declared: Files, path: str, writing: Writing) -> Failure | None:
    """The failure of a node whose clash can't be settled in the way that it declares."""
    if declared.runtime == "stop-merge":
        code, problem = "merge_conflict", writing.cannot_merge
    else:
        worn_out = f"{MAX_REBASES + 1} times over" if cell.record.rebases == MAX_REBASES else ""
        code, problem = "lane_conflict", writing.cannot_rebase or worn_out
    message = f"Another lane wrote {path!r} first, {problem}. Use conflict='serialize'."
    return failure(code, message, path=path) if problem else None


def _give_up(run: Run, cell: Writer, value: bytes, written: Changes, cause: Failure, step: Step) -> None:
    """Fail the later lane. Its record keeps its side of each clash, under the name that a download gives it."""
    record = cell.record
    clashes = workspace(run).clashes(written, record.version)
    kept = {f"{path}.conflict-{file.digest[:8]}": file for path in clashes if (file := written[path])}
    record.changes, record.value = packed(run, kept, step), value
    if kept:
        message = f"{cause.message} A download gives both versions, this node's as {next(iter(kept))!r}."
        cause = replace(cause, message=message, data={**cause.data, "kept": [*kept][:20]})
    settling.fail(run, cell, cause, step)
