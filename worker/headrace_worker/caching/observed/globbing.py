"""Which of a folder's names Python's own globbing is about to keep.

This takes the filter from the function that lists the folder, so nothing here interprets a whole pattern. Any listing
that isn't recognised, such as that of `**`, counts in full.
"""

import fnmatch
import re
from types import FrameType

_LISTERS = {"glob._iterdir", "glob._listdir", "glob._StringGlobber.scandir", "pathlib.Path._scandir"}
"""They only hand the entries to their caller."""


def name_filter(frame: FrameType) -> str:
    """A regular expression for each name that the caller of `os.scandir` can act on. Empty if any may count."""
    while _function(frame) in _LISTERS and frame.f_back:
        frame = frame.f_back
    match _function(frame):
        case "glob._glob1":
            pattern = frame.f_locals.get("pattern")
            return fnmatch.translate(pattern) if isinstance(pattern, str) else ""
        case "pathlib._WildcardSelector._select_from":  # Python 3.11 and 3.12
            matcher = getattr(frame.f_locals.get("self"), "match", None)
        case (
            "glob._Globber.wildcard_selector.<locals>.select_wildcard"  # 3.13
            | "glob._GlobberBase.wildcard_selector.<locals>.select_wildcard"  # 3.14
        ):
            matcher = frame.f_locals.get("match")
        case _:
            return ""
    if not isinstance(compiled := getattr(matcher, "__self__", None), re.Pattern):
        return ""
    return f"(?i){compiled.pattern}" if compiled.flags & re.IGNORECASE else str(compiled.pattern)


def _function(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
