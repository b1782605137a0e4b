"""Ending a process that an action has forked, which would otherwise go on as a second worker."""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn


def exit_child(error: BaseException | None) -> NoReturn:
    """Exit as a script would that returned, or raised `error`. The `atexit` handlers are the parent's, so none runs."""
    code = 0 if error is None else 1
    with suppress(BaseException):
        if not isinstance(error, SystemExit):
            if error is not None:
                traceback.print_exception(error)
        elif error.code is None or isinstance(error.code, int):
            code = (error.code or 0) & 0xFF
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)
