"""Parsing Python source in a process whose other threads may be parsing too."""

import ast
from contextlib import suppress
from typing import Any

_TRIES = 20


def parse(text: str, mode: str = "exec") -> Any:
    """Before Python 3.11.8 and 3.12.2, threads that parse at the same moment can get a spurious `SystemError`.

    A lock would not do, since the other thread may be running an action.
    """
    for _ in range(_TRIES - 1):
        with suppress(SystemError):
            return ast.parse(text, mode=mode)
    return ast.parse(text, mode=mode)
