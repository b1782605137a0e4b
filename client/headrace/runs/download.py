"""Writes out the files that a run has produced, and leaves all other files alone."""

import os
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from headrace.errors import expired
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_broker import bulk, folders
from headrace_core.errors import HeadraceError
from headrace_core.plan.files.filesets import coverage
from headrace_core.plan.files.paths import fold
from headrace_core.workspace import Changes, File, unstow_files


def download(connection: Connection, snapshot: Snapshot, root: Path) -> list[str]:
    """A file that is already as it should be isn't touched. Every path is checked before any is written."""
    changes, inputs = _produced(connection, snapshot)
    try:
        folders.make_folders(root)
        return _Download(connection, root, changes, inputs).carry_out()
    except OSError as error:
        raise _failed(error.filename2 or error.filename or root, str(error.strerror)) from None


def _produced(connection: Connection, snapshot: Snapshot) -> tuple[Changes, Changes]:
    """What the run changed, and what it was given, less the outputs that it made anew without reading them."""
    header, load = snapshot.header, partial(connection.patiently, connection.blobs.load)
    if header and header.expired:
        raise expired(snapshot.origin.run, "files")
    changes = unstow_files(header.changes, load) if header else {}
    inputs = unstow_files(snapshot.origin.workspace, load)
    # A failed node has changes only if it lost a conflict, and those have names of their own.
    rows = [row for row in snapshot.rows if row.state in ("succeeded", "failed") and not row.role]
    for row in sorted(rows, key=lambda row: row.version):
        if row.node.files and (written := unstow_files(row.changes, load)):
            changes |= written
            was_read = coverage(row.node.files.effects.reads)
            for path, file in written.items():
                if file and path in inputs and not was_read(path):
                    del inputs[path]
    return changes, inputs


class _Download:
    def __init__(self, connection: Connection, root: Path, changes: Changes, inputs: Changes) -> None:
        self._connection, self._inputs = connection, inputs
        places = folders.Places(root)
        self._places = {path: places.of(path) for path in changes}
        self._files = {path: file for path, file in sorted(changes.items()) if file}
        self._removals = [path for path, file in changes.items() if not file and self._is_removable(path)]

    def carry_out(self) -> list[str]:
        doomed = {self._places[path] for path in self._removals}
        self._check_room(doomed)
        for place in doomed:
            place.unlink(missing_ok=True)
        written = []
        for batch in bulk.batches(self._outdated()):
            small = self._connection.patiently(bulk.fetch_small, self._connection.blobs, [file for _, file in batch])
            for path, file in batch:
                self._connection.patiently(self._write, self._places[path], file, small.get(file.digest))
                written.append(path)
        self._check_twins()
        return sorted([*self._removals, *written])

    def _is_removable(self, path: str) -> bool:
        """An input that has been edited since the upload is not the file that the run removed."""
        place, given = self._places[path], self._inputs.get(path)
        if place.is_symlink() or not place.is_file():
            return place.is_symlink() and not place.is_dir()
        return given is None or folders.measure(place, path).digest == given.digest

    def _check_room(self, doomed: Collection[Path]) -> None:
        places = [self._places[path] for path in self._files]
        for folder in {place.parent for place in places}:
            nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
            if not nearest.is_dir() and nearest not in doomed:
                raise _failed(folder, f"the file {str(nearest)!r} is in the way")
        for place in filter(_is_folder, places):
            for inner in place.rglob("*"):
                if not _is_folder(inner) and inner not in doomed:
                    raise _failed(place, f"it is a folder, with {str(inner)!r} in it")

    def _outdated(self) -> Iterator[tuple[str, File]]:
        """An input that the run left as it was is never rewritten: it may have been edited meanwhile."""
        for path, file in self._files.items():
            place = self._places[path]
            if not place.is_file() or (file != self._inputs.get(path) and not _holds(place, path, file)):
                yield path, file

    def _write(self, place: Path, file: File, data: bytes | None) -> None:
        if _is_folder(place):  # with only empty folders left in it
            for folder, _, _ in os.walk(place, topdown=False):
                os.rmdir(folder)
        chunks = self._connection.blobs.stream(file.digest) if data is None else [data]
        folders.write_atomically(place, chunks, executable=file.executable)

    def _check_twins(self) -> None:
        """Refuse two paths, such as `a` and `A`, that are one file on this disk. That shows only after writing them."""
        first: dict[str, str] = {}
        for path, file in self._files.items():
            twin = first.setdefault(fold(path), path)
            if self._files[twin] != file and self._places[twin].samefile(self._places[path]):
                raise _failed(self._places[path], f"on this disk it is the same file as {twin!r}")


def _holds(place: Path, path: str, file: File) -> bool:
    return not place.is_symlink() and place.stat().st_size == file.size and folders.measure(place, path) == file


def _is_folder(place: Path) -> bool:
    return place.is_dir() and not place.is_symlink()


def _failed(place: object, why: str) -> HeadraceError:
    message = f"Can't write {str(place)!r}: {why}. Free that path, or use another folder."
    return HeadraceError("download_failed", message, {"path": str(place)})
