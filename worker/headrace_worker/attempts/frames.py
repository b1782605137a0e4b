"""Looking at what another thread is running."""

import gc
import sys
import threading
from types import FrameType

_pausing = threading.Lock()


def top_frame(thread: int) -> FrameType | None:
    """The frame that a thread is running, read with the garbage collector paused.

    Python 3.11 may collect while `_current_frames` has the threads locked, and hangs if that frees a thread-local.
    """
    with _pausing:
        collects = gc.isenabled()
        gc.disable()
        try:
            return sys._current_frames().get(thread)
        finally:
            if collects:
                gc.enable()
