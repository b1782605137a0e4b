"""Refusing to serve where gevent or eventlet has replaced threads. The first one to wait would block all the others."""

import threading
from types import BuiltinFunctionType

from headrace_core.errors import HeadraceError


def refuse_green_threads() -> None:
    if not isinstance(threading.get_ident, BuiltinFunctionType):
        library = str(getattr(threading.get_ident, "__module__", "")).partition(".")[0] or "A library"
        raise HeadraceError(
            "green_threads",
            f"{library} has monkey-patched `threading` in this process, and Headrace needs real threads: tasks would "
            "stay queued. Keep the call (`patch_all()` or `monkey_patch()`) out of the modules that the app imports, "
            "or pass it `thread=False`. To run many actions at once, use `async def` or more `--threads`.",
        )
