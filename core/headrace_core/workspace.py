"""A run's files: a map from path to content digest, which nodes read from and change."""

from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping

from headrace_core.packing import Packed, decoder, pack, unstow
from headrace_core.plan.files.filesets import Declared, Tree, covers, expand, literal_prefixes
from headrace_core.plan.files.paths import parents
from headrace_core.values import INLINE_BYTES, Keep, Load


class File(Packed):
    digest: str
    size: int
    executable: bool = False

    @property
    def identity(self) -> str:
        """What stands for it in cache keys and plan digests."""
        return self.digest + "x" * self.executable


Manifest = dict[str, File]
Changes = dict[str, File | None]
"""`None` removes the file."""

_FEW = 500
"""Past this many new or removed paths, sorting them all again costs less than placing each."""

_unpack = decoder(Changes, "A list of files")


def pack_files(files: Mapping[str, File | None]) -> bytes:
    return pack(dict(sorted(files.items()))) if files else b""


def unpack_files(data: bytes) -> Changes:
    return _unpack(data) if data else {}


def stow_files(files: Mapping[str, File | None], keep: Keep) -> bytes:
    data = pack_files(files)
    return data if len(data) <= INLINE_BYTES else keep(data)


def unstow_files(data: bytes, load: Load) -> Changes:
    return unpack_files(unstow(data, load))


class Workspace:
    """Finding files costs as much as the folders searched, not as the whole workspace."""

    def __init__(self, files: Mapping[str, File | None]) -> None:
        self.files: Manifest = {path: file for path, file in files.items() if file}
        self._paths = sorted(self.files)

    def select(self, entries: Iterable[Declared]) -> Manifest:
        """The files that checked entries cover, in sorted order."""
        found: set[str] = set()
        for entry in expand(entries):
            if isinstance(entry, str):
                found.update([entry] if entry in self.files else [])
            elif isinstance(entry, Tree):
                found.update(self._under(entry.path), [entry.path] if entry.path in self.files else [])
            else:
                for folder in literal_prefixes(entry):
                    found.update(path for path in self._under(folder) if covers(entry, path))
        return {path: self.files[path] for path in sorted(found)}

    def change(self, changes: Mapping[str, File | None]) -> None:
        added = [path for path, file in changes.items() if file and path not in self.files]
        removed = [path for path, file in changes.items() if not file and path in self.files]
        self.files.update((path, file) for path, file in changes.items() if file)
        for path in removed:
            del self.files[path]
        if len(added) + len(removed) > _FEW:
            self._paths = sorted([*filter(self.files.__contains__, self._paths), *added])
            return
        for path in removed:
            del self._paths[bisect_left(self._paths, path)]
        for path in added:
            insort(self._paths, path)

    def obstacle(self, changes: Mapping[str, File | None]) -> tuple[str, str] | None:
        """A path to be written and a file that would stay, of which one lies inside the other."""
        for path, file in changes.items():
            if file and path not in self.files:
                for other in (*parents(path), *self._under(path)):
                    if changes.get(other, self.files.get(other)):
                        return path, other
        return None

    def _under(self, folder: str) -> list[str]:
        if not folder:
            return self._paths
        # "0" is the character after "/".
        return self._paths[bisect_left(self._paths, folder + "/") : bisect_left(self._paths, folder + "0")]
