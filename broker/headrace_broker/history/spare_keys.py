"""Copies of the keys that Headrace made, on the database's machine, so that the history outlives the store."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

KEY_BYTES = 32


class SpareKeys:
    """Each app and database has a folder of its own, so that no key gets into the store of another."""

    def __init__(self, app: str, database: str, is_file: bool) -> None:
        if is_file:
            self._folder = Path(f"{database}-{app}.keys")
        else:
            state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
            place = hashlib.sha256(f"{app} {database}".encode()).hexdigest()[:16]
            self._folder = Path(state, "headrace", "history-keys", f"{app}-{place}")
        self._is_beside_file = is_file
        self._kept: set[str] = set()

    def read(self) -> list[bytes]:
        keys = []
        with suppress(OSError):
            for file in sorted(self._folder.glob("*.key")):
                keys.append(file.read_bytes())
        return [key for key in keys if len(key) == KEY_BYTES]

    def keep(self, name: str, key: bytes) -> None:
        """Only its owner can read the file, which appears whole or not at all. It may raise `OSError`."""
        if name in self._kept:
            return
        # A database's folder that is missing may be a disk that isn't mounted yet, so it isn't made here.
        self._folder.mkdir(0o700, parents=not self._is_beside_file, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, delete=False, buffering=0) as draft:
            try:
                draft.write(key)
                os.fsync(draft.fileno())
                os.replace(draft.name, self._folder / f"{name}.key")
            finally:
                Path(draft.name).unlink(missing_ok=True)
        self._kept.add(name)
