"""Users' text, made fit to show."""

from collections.abc import Sequence


def printable(text: str, limit: int = 200) -> str:
    """One line of at most `limit` characters, with control and direction characters spelled out as escapes."""
    if len(text) > limit:
        text = text[: limit // 2] + "…" + text[-((limit - 1) // 2) :]
    if text.isprintable():
        return text
    return printable("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text), limit)


def some(names: Sequence[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    listed = ", ".join(printable(name, 80) for name in names[:shown])
    return listed if len(names) <= shown else f"{listed} and {len(names) - shown:,} more"
