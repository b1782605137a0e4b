"""Lengths of time, sizes and counts, as people say them."""

from datetime import datetime

_SPANS = ((86400, "d", 3600, "h"), (3600, "h", 60, "min"), (60, "min", 1, "s"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    for large, large_name, small, small_name in _SPANS:
        if seconds >= large:
            whole, rest = int(seconds // large), int(seconds % large // small)
            return f"{whole:,} {large_name}" + (f" {rest} {small_name}" if rest else "")
    if seconds >= 0.9995:
        return f"{seconds:.1f} s" if seconds < 10 else f"{int(seconds)} s"
    return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"


def relative(time: datetime, now: float) -> str:
    gap = time.timestamp() - now
    if abs(gap) < 1:
        return "just now"
    text = f"{int(abs(gap))} s" if abs(gap) < 60 else duration(abs(gap) // 60 * 60)
    return f"in {text}" if gap > 0 else f"{text} ago"


def size(count: int) -> str:
    for scale, name in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= scale:
            return f"{count / scale:.1f} {name}"
    return f"{count} B"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
