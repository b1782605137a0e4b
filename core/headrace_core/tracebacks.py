"""Python's own text of a traceback, for a process that meets the same failure many times."""

from traceback import FrameSummary, StackSummary, TracebackException
from typing import Any

_MOST_REMEMBERED = 1024
_remembered: dict[tuple[object, ...], str] = {}


class _Stack(StackSummary):
    def format_frame_summary(self, frame_summary: FrameSummary, **options: Any) -> str:
        """To place its carets Python parses each line of source, which is most of the cost of a traceback."""
        frame = frame_summary
        key = frame.filename, frame.name, frame.line, frame.lineno, frame.end_lineno, frame.colno, frame.end_colno
        if (text := _remembered.get(key)) is None:
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            text = _remembered[key] = super().format_frame_summary(frame, **options)
        return text


def text_of(described: TracebackException) -> str:
    described.stack = _Stack(described.stack)
    return "".join(described.format())
