"""Files on a local disk, on their way to or from blobs. They stream, and no path leads outside its folder."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from unicodedata import normalize

from headrace_broker.store import CHUNK_BYTES
from headrace_core.errors import HeadraceError
from headrace_core.plan.files.paths import canonical_path
from headrace_core.workspace import File

MAX_FILE_BYTES = 16 * 2**30

DRAFT_PREFIX = ".headrace-"
"""Begins the name of a file that is still being written."""


def entries_of(directory: str) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as listing:
        return list(listing)


def walk(
    root: Path,
    wanted: Callable[[str], bool],
    needed: Callable[[str], bool] | None = None,
    candidates: Callable[[str, str], Iterable[os.DirEntry[str]]] = lambda _, directory: entries_of(directory),
) -> Iterator[tuple[str, Path]]:
    """The workspace path, in NFC, and the place on disk of each `wanted` file in the `needed` folders, or in all.

    A link that stays inside `root` counts as what it leads to. A wanted or needed path is refused with `invalid_path`
    if it is a link that leads outside or nowhere, a special file, or a name that a workspace can't have.
    `candidates` is given a folder's path, ending in `/`, and its place on disk, and may narrow what is looked at.
    """
    root = root.resolve()
    seen: set[str] = set()
    stack: list[tuple[str, str, tuple[str, ...]]] = [("", str(root), ())]
    while stack:
        prefix, directory, followed = stack.pop()
        for entry in candidates(prefix, directory):
            path = prefix + normalize("NFC", entry.name)
            if entry.is_dir(follow_symlinks=False):
                if needed is None or needed(path):
                    stack.append((f"{path}/", entry.path, followed))
            elif entry.is_symlink() and _is_inner_folder(root, entry.path, (*followed, directory)):
                if needed is None or needed(path):
                    stack.append((f"{path}/", os.path.realpath(entry.path), (*followed, directory)))
            elif entry.is_symlink() and os.path.isdir(entry.path):
                if needed(path) if needed else wanted(path):
                    raise _refusal(path, "is a link to a folder outside the workspace, or to one around itself")
            elif wanted(path):
                if path in seen:
                    raise _refusal(path, "is there twice, in two Unicode forms")
                seen.add(path)
                yield path, _checked(root, path, entry)


def measure(file: Path, path: str) -> File:
    """Hash a file. `path` is what to call it in a refusal."""
    digest, size = hashlib.sha256(), 0
    with open(file, "rb", buffering=0) as stream:
        status = os.fstat(stream.fileno())
        if status.st_size > MAX_FILE_BYTES:
            raise HeadraceError(
                "file_too_large",
                f"{path!r} has {status.st_size:,} bytes, and a file may have {MAX_FILE_BYTES:,}. Split it.",
                {"path": path},
            )
        while chunk := stream.read(min(status.st_size + 1, CHUNK_BYTES)):
            digest.update(chunk)
            size += len(chunk)
    return File(digest.hexdigest(), size, bool(status.st_mode & stat.S_IXUSR))


class Places:
    """Where to write or remove workspace paths in a folder that may have links, and names in any Unicode form."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._folders = {"": self._root}
        self._spellings: dict[Path, dict[str, str]] = {}

    def of(self, path: str) -> Path:
        """Refuses a path that a link would lead outside the folder."""
        folder, _, name = canonical_path(path).rpartition("/")
        if folder not in self._folders:
            place = reduce(self._entry, folder.split("/"), self._root)
            if not Path(os.path.realpath(place)).is_relative_to(self._root):
                raise _refusal(path, "is behind a link that leads outside the folder")
            self._folders[folder] = place
        return self._entry(self._folders[folder], name)

    def _entry(self, folder: Path, name: str) -> Path:
        if name.isascii() or os.path.lexists(folder / name) or not folder.is_dir():
            return folder / name
        if folder not in self._spellings:
            self._spellings[folder] = {normalize("NFC", found): found for found in os.listdir(folder)}
        return folder / self._spellings[folder].get(name, name)


def write_atomically(target: Path, chunks: Iterable[bytes], *, executable: bool = False) -> None:
    """The file appears whole or not at all. A link at `target` is replaced, not followed.

    A file that it replaces passes on its permissions, so that a private one stays private.
    """
    make_folders(target.parent)
    draft = target.with_name(DRAFT_PREFIX + os.urandom(8).hex())
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o777 if executable else 0o666)) as stream:
            with suppress(FileNotFoundError):
                if stat.S_ISREG(old := target.lstat().st_mode):
                    os.fchmod(stream.fileno(), old & 0o666 | (stat.S_IXUSR | (old & 0o044) >> 2 if executable else 0))
            for chunk in chunks:
                stream.write(chunk)
        draft.replace(target)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def make_folders(folder: Path) -> None:
    """Unlike `mkdir(parents=True)`, it doesn't recurse, so a deep tree can't exhaust the stack."""
    missing = []
    while not folder.is_dir():
        missing.append(folder)
        folder = folder.parent
    for each in reversed(missing):
        each.mkdir(exist_ok=True)


def _is_inner_folder(root: Path, link: str, around: Iterable[str]) -> bool:
    target = Path(os.path.realpath(link))
    return (
        os.path.isdir(link) and target.is_relative_to(root) and not any(Path(f).is_relative_to(target) for f in around)
    )


def _checked(root: Path, path: str, entry: os.DirEntry[str]) -> Path:
    if canonical_path(path) != path:
        raise _refusal(path, "has a backslash in its name")
    file = Path(entry.path)
    if entry.is_symlink():
        file = Path(os.path.realpath(file))
        if not (file.is_relative_to(root) and os.path.exists(file)):
            raise _refusal(path, "is a link that leads outside the workspace, or nowhere")
    if not entry.is_file():
        raise _refusal(path, "is a pipe, a socket or a device")
    return file


def _refusal(path: str, problem: str) -> HeadraceError:
    message = f"The path {path!r} {problem}. A workspace holds only ordinary files: copy, rename or remove it."
    return HeadraceError("invalid_path", message, {"path": path})
