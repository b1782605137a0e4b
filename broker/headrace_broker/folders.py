"""Files on a local disk, on their way to or from blobs. They stream, and no path leads outside its folder."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from unicodedata import normalize

from headrace_broker.blobs import Blobs, file_chunks
from headrace_broker.store import CHUNK_BYTES
from headrace_core.errors import HeadraceError
from headrace_core.plan.paths import canonical_path
from headrace_core.workspace import File

MAX_FILE_BYTES = 16 * 2**30

_PIN_BATCH = 1000
_Found = tuple[str, Path]


def walk(root: Path, wanted: Callable[[str], bool], under: Iterable[str] = ("",)) -> Iterator[_Found]:
    """The workspace path, in NFC, and the place on disk of each `wanted` file in the folders `under`.

    A link that stays inside `root` counts as what it leads to. A wanted path is refused with `invalid_path` if it is
    a link that leads outside or nowhere, a special file, or a name that a workspace can't have.
    """
    root = root.resolve()
    folders = tuple(f"{folder}/" if folder else "" for folder in under)
    seen: set[str] = set()
    stack: list[tuple[str, str, tuple[str, ...]]] = [("", str(root), ())]
    while stack:
        prefix, directory, followed = stack.pop()
        inside = prefix.startswith(folders)
        with os.scandir(directory) as listing:
            entries = list(listing)
        for entry in entries:
            path = prefix + normalize("NFC", entry.name)
            leads_on = inside or f"{path}/".startswith(folders) or any(f.startswith(f"{path}/") for f in folders)
            if not leads_on:
                continue
            if entry.is_dir(follow_symlinks=False):
                stack.append((f"{path}/", entry.path, followed))
            elif entry.is_symlink() and _is_inner_folder(root, entry.path, (*followed, directory)):
                stack.append((f"{path}/", os.path.realpath(entry.path), (*followed, directory)))
            elif entry.is_symlink() and os.path.isdir(entry.path):
                if wanted(path) or any(folder.startswith(f"{path}/") for folder in folders):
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


def upload(blobs: Blobs, sources: Mapping[str, Path]) -> list[str]:
    """Pin files by digest, and store those that the store lacks. Gives the digests of those."""
    digests = list(sources)
    stored = []
    for at in range(0, len(digests), _PIN_BATCH):
        stored += blobs.put({digest: partial(file_chunks, sources[digest]) for digest in digests[at : at + _PIN_BATCH]})
    return stored


def locate(root: Path, path: str) -> Path:
    """Where to write or remove `path`. Refuses one that a link in `root` would lead outside it."""
    target = root / canonical_path(path)
    if not target.parent.resolve().is_relative_to(root.resolve()):
        raise _refusal(path, "is behind a link that leads outside the folder")
    return target


def write_atomically(target: Path, chunks: Iterable[bytes], *, executable: bool = False) -> None:
    """The file appears whole or not at all. A link at `target` is replaced, not followed."""
    make_folders(target.parent)
    draft = target.with_name(f".headrace-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o777 if executable else 0o666)) as stream:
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
