"""A folder as a run's workspace: only the files that its plan needs, and only the contents that the store lacks."""

import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from headrace.store.connection import Connection
from headrace_broker import bulk, folders
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.graph import Graph
from headrace_core.flow.planning.build import build, reference_only
from headrace_core.flow.planning.pinning import hands_over, reads_of
from headrace_core.packing import pack
from headrace_core.plan.files.filesets import Declared, Glob, expand, matches, reaches
from headrace_core.plan.files.paths import parents
from headrace_core.workspace import Manifest, stow_files

_EVERYTHING = Glob(["**"], exclude=[".git/**", ".venv/**"])
"""For a run whose reads can't be known here: one that goes on to other rounds, or whose code the client lacks."""
_CREDENTIALS = re.compile(
    r"(^|/)(\.(ssh|aws|gnupg|kube)/"
    r"|(\.env(\.(?!(example|sample|template)$)[^/]+)?|\.envrc|\.netrc|\.pgpass|\.pypirc|\.npmrc|\.git-credentials)$)"
)
"""The usual places of credentials. They leave the machine only if a plan is known to read them."""
_OWN = re.compile(rf"\.headrace|{re.escape(folders.DRAFT_PREFIX)}[0-9a-f]{{16}}")
"""The embedded store is never part of a workspace, nor is what a killed download left."""


class SourceFolder:
    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise HeadraceError("invalid_path", f"The workspace {str(root)!r} is not a folder.", {"path": str(root)})
        self._root = root
        self._found: dict[Declared, dict[str, Path]] = {}
        self._listings: dict[str, dict[str, list[os.DirEntry[str]]]] = {}
        self._globbed: dict[Declared, None] = {}

    def glob(self, glob: Glob) -> list[str]:
        self._globbed[glob] = None
        return sorted(self.find([glob]))

    def needed_by(self, graph: Graph) -> dict[str, Path]:
        """What the graph reads, and what `glob` was asked while it was built."""
        globbed, self._globbed = self._globbed, {}
        reads = reads_of(graph)
        written = {entry for node in graph.nodes if node.files for entry in node.files.effects.writes}
        self._refuse_folders(entry for entry in reads if isinstance(entry, str) and entry not in written)
        known = self.find([*globbed, *reads])
        return self.with_all_else(known) if hands_over(graph) else known

    def with_all_else(self, known: dict[str, Path]) -> dict[str, Path]:
        """Add what a run might read. It would find no trace of what is left out, so that is said here."""
        found = self.find([_EVERYTHING]) | known
        withheld = sorted(path for path in found if path not in known and _CREDENTIALS.search(path))
        if withheld:
            message = (
                f"The workspace leaves out {', '.join(withheld[:5])}{' and more' * (len(withheld) > 5)}, which may "
                "hold credentials. If the run needs such a file, read or glob it in the flow's first round, and start "
                "the run from a client that has the app's code."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        for path in withheld:
            del found[path]
        return found

    def find(self, entries: Iterable[Declared]) -> dict[str, Path]:
        """All literal paths share one walk, since a plan may name thousands."""
        wanted = dict.fromkeys(expand(entries))
        literals = {entry for entry in wanted if isinstance(entry, str)}
        found = self._find_literals(literals) if literals else {}
        for glob in (entry for entry in wanted if isinstance(entry, Glob)):
            if glob not in self._found:
                self._found[glob] = self._find_matches(glob)
            found |= self._found[glob]
        return found

    def _refuse_folders(self, literals: Iterable[str]) -> None:
        """A literal that isn't there is simply absent, but one that names a folder was meant as a glob."""
        for path in literals:
            if os.path.isdir(self._root / path):
                message = f"A node reads {path!r}, which is a folder. Read Glob([{path + '/**'!r}])."
                raise HeadraceError("invalid_path", message, {"path": path})

    def _find_literals(self, literals: set[str]) -> dict[str, Path]:
        """The cost grows with the paths, not their folders: each run of a `start_many` may read one of many."""
        around = {folder for path in literals for folder in parents(path)}
        names = defaultdict(list)
        for path in literals | around:
            folder, slash, name = path.rpartition("/")
            names[folder + slash].append(name)

        def candidates(folder: str, directory: str) -> list[os.DirEntry[str]]:
            listing = self._listing(directory)
            return [entry for name in names[folder] for entry in listing.get(name, ())]

        with _readable():
            return dict(folders.walk(self._root, literals.__contains__, around.__contains__, candidates))

    def _find_matches(self, glob: Glob) -> dict[str, Path]:
        def candidates(_: str, directory: str) -> Iterable[os.DirEntry[str]]:
            return chain.from_iterable(self._listing(directory).values())

        with _readable():
            return dict(folders.walk(self._root, partial(matches, glob), partial(reaches, glob), candidates))

    def _listing(self, directory: str) -> dict[str, list[os.DirEntry[str]]]:
        """A folder's entries by NFC name. Read once, so a glob and a literal can't disagree on what is there."""
        if directory not in self._listings:
            listing = defaultdict(list)
            for entry in folders.entries_of(directory):
                if not _OWN.fullmatch(entry.name):
                    listing[normalize("NFC", entry.name)].append(entry)
            self._listings[directory] = listing
        return self._listings[directory]


class Upload:
    """The runs of one `start_many` share it, so each file is hashed and stored once."""

    def __init__(self, connection: Connection, root: Path) -> None:
        self._connection = connection
        self._folder = SourceFolder(root)
        self._stored: Manifest = {}

    def for_run(self, flow: Runnable | None, arguments: bytes) -> tuple[bytes, set[str]]:
        """The packed manifest, and the digests of its files."""
        connection, paths = self._connection, self._needs(flow, arguments)
        with _readable():
            new = {path: folders.measure(place, path) for path, place in paths.items() if path not in self._stored}
            connection.patiently(bulk.upload, connection.blobs, {paths[path]: file for path, file in new.items()})
        self._stored |= new
        manifest = {path: self._stored[path] for path in paths}
        # Even with no files it isn't empty bytes, which mean that the run was given no workspace.
        packed = connection.patiently(stow_files, manifest, connection.blobs.keep) or pack({})
        return packed, {file.digest for file in manifest.values()}

    def _needs(self, flow: Runnable | None, arguments: bytes) -> dict[str, Path]:
        folder = self._folder
        if flow is None:
            return folder.with_all_else({})
        return folder.needed_by(build(flow, self._connection.decode(arguments), reference_only, folder.glob).graph)


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"Can't read {error.filename!r}: {error.strerror}. Make it readable, or exclude it from the reads."
        raise HeadraceError("upload_failed", message, {"path": str(error.filename)}) from None
