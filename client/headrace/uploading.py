"""A folder as a run's workspace: only the files that its plan needs, and only the contents that the store lacks."""

from collections.abc import Iterable
from pathlib import Path

from headrace.link import Link
from headrace_broker import folders
from headrace_core.errors import HeadraceError
from headrace_core.flow.building import build, reference_only
from headrace_core.flow.graph import Next
from headrace_core.flow.registry import Runnable
from headrace_core.plan import Glob, covers, literal_prefixes
from headrace_core.plan.filesets import Declared
from headrace_core.workspace import Manifest, stow_files

_EVERYTHING = Glob(["**"], exclude=[".git/**", ".headrace/**", ".venv/**"])
"""For a run whose reads can't be known here: one that goes on to other rounds, or whose code the client lacks."""


class Folder:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise HeadraceError("invalid_path", f"The workspace {str(root)!r} is not a folder.", {"path": str(root)})
        self._root = root
        self._found: dict[Declared, dict[str, Path]] = {}
        self.globbed: dict[Declared, None] = {}

    def glob(self, glob: Glob) -> list[str]:
        self.globbed[glob] = None
        return sorted(self.find([glob]))

    def find(self, entries: Iterable[Declared]) -> dict[str, Path]:
        """All literal paths share one walk, since a plan may name thousands."""
        wanted = dict.fromkeys(entries)
        literals = {entry for entry in wanted if isinstance(entry, str)}
        under = {folder for entry in literals for folder in literal_prefixes(entry)}
        found = dict(folders.walk(self._root, literals.__contains__, under)) if literals else {}
        for entry in wanted.keys() - literals:
            if entry not in self._found:
                paths = folders.walk(self._root, lambda path: _covered(entry, path), literal_prefixes(entry))  # noqa: B023
                self._found[entry] = dict(paths)
            found |= self._found[entry]
        return found


class Upload:
    """The runs of one `start_many` share it, so each file is hashed and stored once."""

    def __init__(self, link: Link, root: Path) -> None:
        self._link = link
        self._folder = Folder(root)
        self._stored: Manifest = {}

    def for_run(self, flow: Runnable | None, arguments: bytes) -> tuple[bytes, set[str]]:
        """The packed manifest, and the digests of its files."""
        link, paths = self._link, self._folder.find(self._needs(flow, arguments))
        new = {path: folders.measure(place, path) for path, place in paths.items() if path not in self._stored}
        link.patiently(folders.upload, link.blobs, {file.digest: paths[path] for path, file in new.items()})
        self._stored |= new
        manifest = {path: self._stored[path] for path in paths}
        return link.patiently(stow_files, manifest, link.blobs.keep), {file.digest for file in manifest.values()}

    def _needs(self, flow: Runnable | None, arguments: bytes) -> list[Declared]:
        if flow is None:
            return [_EVERYTHING]
        self._folder.globbed.clear()
        nodes = build(flow, self._link.decode(arguments), reference_only, self._folder.glob).graph.nodes
        reads = [entry for node in nodes if node.files for entry in node.files.effects.reads]
        return [*self._folder.globbed, *reads, *[_EVERYTHING] * any(isinstance(node.op, Next) for node in nodes)]


def _covered(entry: Declared, path: str) -> bool:
    """The embedded store is never part of a workspace, even of one that it lies in."""
    return covers(entry, path) and not path.startswith(".headrace/")
