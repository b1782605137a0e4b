"""The contents that this process has lately used, kept on disk so that they are fetched once."""

import os
import shutil
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from headrace_broker.blobs import Blobs
from headrace_broker.bulk import fetch_small
from headrace_broker.folders import write_atomically
from headrace_core.workspace import File

BUDGET_BYTES = 2**30
_BLOCK_BYTES = 4096


class Contents:
    """Actions get copies, so they can't alter it. Past the budget, the least recently used files are deleted."""

    def __init__(self, folder: Path, budget: int = BUDGET_BYTES) -> None:
        self._folder = folder
        self._budget = budget
        self._sizes: OrderedDict[str, int] = OrderedDict()
        self._used = 0
        self._lock = threading.Lock()

    def prefetch(self, batch: Iterable[File], blobs: Blobs) -> None:
        """Get the small files of a batch in one round trip, for `copy` to find."""
        for digest, data in fetch_small(blobs, [file for file in batch if file.digest not in self._sizes]).items():
            self._keep(File(digest, len(data)), partial(Path.write_bytes, data=data))

    def copy(self, file: File, target: Path, blobs: Blobs) -> None:
        """`target`'s folder must exist."""
        if not self._copy_kept(file, target):
            write_atomically(target, blobs.stream(file.digest))
            # One file must not push out most of the others.
            if file.size <= self._budget // 4:
                self._keep(file, partial(shutil.copyfile, target))
        if file.executable:
            target.chmod(0o755)

    def _copy_kept(self, file: File, target: Path) -> bool:
        with self._lock:
            if file.digest not in self._sizes:
                return False
            self._sizes.move_to_end(file.digest)
        try:
            shutil.copyfile(self._folder / file.digest, target)
        except FileNotFoundError:  # Dropped just now, or by whatever tidies the temporary folder.
            return False
        return True

    def _keep(self, file: File, write: Callable[[Path], object]) -> None:
        draft = self._folder / f"draft-{threading.get_ident()}"
        self._folder.mkdir(exist_ok=True)
        write(draft)
        with self._lock:
            draft.replace(self._folder / file.digest)
            self._used += file.size + _BLOCK_BYTES - self._sizes.pop(file.digest, 0)
            self._sizes[file.digest] = file.size + _BLOCK_BYTES
            while self._used > self._budget:
                digest, size = self._sizes.popitem(last=False)
                self._used -= size
                with suppress(FileNotFoundError):
                    os.unlink(self._folder / digest)


@cache
def contents_in(home: Path) -> Contents:
    return Contents(home / "contents")
