"""Copies of the keys that Headrace made, on a scheduler's own disk, so that the history outlives the store."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from headrace_core.logs import logger

KEY_BYTES = 32


class SpareKeys:
    """Each app and database has a folder of its own, so that no key gets into the store of another."""

    def __init__(self, app: str, database: str) -> None:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        place = hashlib.sha256(f"{app} {database}".encode()).hexdigest()[:16]
        self._folder = Path(state, "headrace", "history-keys", f"{app}-{place}")
        self._tried: set[str] = set()

    def read(self) -> list[bytes]:
        keys = []
        with suppress(OSError):
            for file in sorted(self._folder.glob("*.key")):
                keys.append(file.read_bytes())
        return [key for key in keys if len(key) == KEY_BYTES]

    def keep(self, name: str, key: bytes) -> None:
        """Only its owner can read the file, which appears whole or not at all."""
        if name in self._tried:
            return
        self._tried.add(name)
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, delete=False, buffering=0) as draft:
                draft.write(key)
                os.fsync(draft.fileno())
            os.replace(draft.name, self._folder / f"{name}.key")
        except OSError as error:
            logger().warning("can't keep a copy of the history's key. Set HEADRACE_HISTORY_KEY", error=str(error))
