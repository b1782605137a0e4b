"""Writing out the files that a run has produced."""

from functools import partial
from pathlib import Path

from headrace.link import Link
from headrace.snapshot import Snapshot
from headrace_broker import folders
from headrace_core.errors import HeadraceError
from headrace_core.workspace import Changes, File, unstow_files


def produced(link: Link, snapshot: Snapshot) -> Changes:
    load = partial(link.patiently, link.blobs.load)
    changes = unstow_files(snapshot.header.changes, load) if snapshot.header else {}
    records = [row.record for row in snapshot.rows if row.record.state == "succeeded" and not row.role]
    for record in sorted(records, key=lambda record: record.version):
        changes |= unstow_files(record.changes, load)
    return changes


def download(link: Link, snapshot: Snapshot, root: Path) -> list[str]:
    """A file that is already as it should be isn't touched. Every path is checked before any is written."""
    try:
        folders.make_folders(root)
        targets = {path: (folders.locate(root, path), file) for path, file in produced(link, snapshot).items()}
        changed = [path for path, (target, file) in targets.items() if not _is_current(target, path, file)]
        for path in sorted(changed, key=lambda path: targets[path][1] is not None):  # removals make room first
            link.patiently(_write, link, *targets[path])
    except OSError as error:
        message = (
            f"Can't write {str(error.filename or root)!r}: {error.strerror}. Free that path, or use another folder."
        )
        raise HeadraceError("download_failed", message) from None
    return sorted(changed)


def _is_current(target: Path, path: str, file: File | None) -> bool:
    if file is None:
        return not (target.is_file() or target.is_symlink())
    same_size = target.is_file() and not target.is_symlink() and target.stat().st_size == file.size
    return same_size and folders.measure(target, path) == file


def _write(link: Link, target: Path, file: File | None) -> None:
    if file is None:
        target.unlink(missing_ok=True)
    else:
        folders.write_atomically(target, link.blobs.stream(file.digest), executable=file.executable)
