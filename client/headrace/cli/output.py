"""Printing. Data goes to standard output and all else to standard error, and users' text can't drive the terminal."""

import codecs
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import datetime

from headrace import control_characters
from headrace_core.values import to_json
from headrace_core.values.display.masking import without_credentials

_CONTROLS = f"[{control_characters.ALL}]|\r(?!\n)"
"""On a terminal, a lone carriage return could overwrite a line."""


def escape_unprintable() -> None:
    """Write a character that the locale lacks as an escape such as `\\xe9`, as standard error already does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def harmless(text: str) -> str:
    return control_characters.spelled_out(text, _CONTROLS)


def show(text: str) -> None:
    print(harmless(text), end="" if text.endswith("\n") else "\n", flush=True)


def show_json(value: object) -> None:
    """Readers expect JSON in UTF-8, so under any other encoding all but ASCII is written as JSON's own escapes."""
    text = json.dumps(
        to_json(value), indent=2, ensure_ascii=codecs.lookup(sys.stdout.encoding or "utf-8").name != "utf-8"
    )
    print(re.sub(f"[{control_characters.KEPT_BY_JSON}]", lambda found: json.dumps(found[0])[1:-1], text), flush=True)


def show_value(value: object, as_json: bool) -> None:
    """A result: text as it is, and anything else as JSON. On a terminal, a list of flat records is a table."""
    data = to_json(value)
    if isinstance(data, str) and not as_json:
        show(data)
    elif not as_json and sys.stdout.isatty() and _is_tabular(data):
        show(table(list(data[0]), [list(record.values()) for record in data]))
    elif as_json or data is not None:
        show_json(data)


def show_listing(
    records: object, as_json: bool, headings: Sequence[str], rows: Sequence[Sequence[object]], if_empty: str
) -> None:
    if as_json:
        show_json(records)
    elif rows:
        show(table(headings, rows))
    else:
        note(if_empty)


def note(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    """Print an error. It may quote a misplaced argument that is a URL, so any password is removed."""
    note("Error: " + without_credentials(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Nothing is wrapped or cut, so that ids can be copied and lines searched. Numbers are set to the right."""
    from rich.cells import cell_len

    body = list(rows)
    lines = [[one_line(heading).upper() for heading in headings]] * bool(headings) + [[*map(_cell, r)] for r in body]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    numeric = [any(type(value) in (int, float) for value in column) for column in zip(*body, strict=True)]

    def padded(text: str, column: int) -> str:
        gap = " " * (widths[column] - cell_len(text))
        return gap + text if numeric[column] else text + gap

    return "\n".join("  ".join(padded(text, column) for column, text in enumerate(line)).rstrip() for line in lines)


def one_line(text: str) -> str:
    return harmless(text).translate({9: "\\t", 10: "\\n", 13: "\\r"})


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def elapsed(seconds: float) -> str:
    if seconds < 1:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    for most, size, unit in ((120, 1, "s"), (7200, 60, "min"), (172800, 3600, "h")):
        if seconds < most:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds / 86400:.1f} days"


def between(start: datetime | None, end: datetime | None) -> str:
    return elapsed((end - start).total_seconds()) if start and end else ""


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S %Z}"


@contextmanager
def stdout_reserved() -> Iterator[None]:
    """Send what users' code prints, and what the programs that it runs print, to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return local_time(value)
    return "-" if value is None or value == "" else one_line(str(value))


def _is_tabular(data: object) -> bool:
    if not isinstance(data, list) or not data or not all(isinstance(record, dict) and record for record in data):
        return False
    flat = all(not isinstance(value, list | dict) for record in data for value in record.values())
    return flat and all(list(record) == list(data[0]) for record in data)
