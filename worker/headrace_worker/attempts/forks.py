"""Ending a process that an action has forked, which would otherwise go on as a second worker."""

import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn


def exit_child(error: BaseException | None) -> NoReturn:
    """Exit with the code that a script would. The `atexit` handlers belong to the parent, so they don't run."""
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
