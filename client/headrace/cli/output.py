"""Printing. Data goes to standard output and all else to standard error, and users' text can't drive the terminal."""

import re
import sys

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CREDENTIALS = re.compile(r"(?<=://)\S*@|(?<=password=)[^\s&'\"]+")


def harmless(text: str) -> str:
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def note(text: str) -> None:
    print(harmless(text), file=sys.stderr, flush=True)


def complain(text: str) -> None:
    """A refusal may quote a misplaced argument, and that may be a URL."""
    note("Error: " + _CREDENTIALS.sub(lambda found: "***@" if found[0].endswith("@") else "***", text))
