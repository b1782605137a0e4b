"""A connection that reaches its store on first use, so that a start which waits for a commit needs no store yet."""

from collections.abc import Callable
from typing import Any

from headrace.store.connection import Connection
from headrace_core.flow.declarations.registry import Registry

_OF_THE_STORE = ("store", "history", "blobs", "runs", "url")


class LazyConnection(Connection):
    def __init__(self, app: Registry, connect: Callable[[], Connection]) -> None:
        self._connect = connect
        self._opened: list[Connection] = []
        self._begin(app)

    @property
    def has_store(self) -> bool:
        return bool(self._opened)

    def __getattr__(self, name: str) -> Any:
        """Threads that race here may each connect, and the first wins. A lock could be left held by a fork."""
        if name not in _OF_THE_STORE:
            raise AttributeError(name)
        self.check_open()
        if not self._opened:
            self._opened.append(made := self._connect())
            if made is self._opened[0]:
                self.resources.callback(made.close)
            else:
                made.close()
        setattr(self, name, part := getattr(self._opened[0], name))
        return part
