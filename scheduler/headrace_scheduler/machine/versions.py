"""A round's workspace, with enough of its past to tell what a lane's attempt saw."""

from collections.abc import Mapping

from headrace_core.workspace import Changes, File, Workspace


class Versions(Workspace):
    def __init__(self, uploaded: Changes, inherited: Changes) -> None:
        super().__init__(uploaded | inherited)
        self.produced = inherited
        """All that the run has changed, in earlier rounds too."""
        self.version = 0
        self._replaced: dict[str, list[tuple[int, File | None]]] = {}

    def commit(self, changes: Changes, version: int | None = None) -> int:
        self.version = self.version + 1 if version is None else version
        for path, file in changes.items():
            if file != (before := self.files.get(path)):
                self._replaced.setdefault(path, []).append((self.version, before))
        self.change(changes)
        self.produced.update(changes)
        return self.version

    def as_of(self, version: int, path: str) -> File | None:
        later = (before for changed, before in self._replaced.get(path, ()) if changed > version)
        return next(later, self.files.get(path))

    def clashes(self, changes: Mapping[str, File | None], since: int) -> list[str]:
        """The paths that someone else has changed since a version."""
        return [path for path in changes if path in self._replaced and self._replaced[path][-1][0] > since]
