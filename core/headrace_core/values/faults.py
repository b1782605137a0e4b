"""Errors about a part of a value, which give the path to that part and quote no secrets."""

import re
from collections.abc import Iterable
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker, is_secret, secrets_in
from headrace_core.values.display.printing import brief
from headrace_core.values.wire import MAX_DEPTH


class Field(str):
    """A step through an attribute, as opposed to a key."""


class Fault(Exception):
    """Something wrong inside a value. Each container adds its step on the way out, so no path is built on success."""

    def __init__(self, problem: str, code: str = "", discreet: str = "") -> None:
        """`discreet` says the same without quoting the value, in case the path to it turns out to name a secret."""
        self.problem = problem
        self.discreet = discreet
        self.code = code
        self.steps: list[Any] = []

    def at(self, step: Any) -> "Fault":
        self.steps.append(step)
        return self

    def of_key(self) -> "Fault":
        return Fault(f"has a key that {self.problem}", discreet=f"has a key that {self.discreet or self.problem}")

    def refusal(self, where: str, code: str = "") -> HeadraceError:
        steps = self.steps[::-1]
        shown = [f".{step}" if type(step) is Field else f"[{brief(step)}]" for step in steps]
        place = placed(where, "".join(shown if len(shown) <= 12 else [*shown[:8], "...", *shown[-3:]]))
        problem = self.discreet if self.discreet and names_secret(where, steps) else self.problem
        path = [step if type(step) is int else str(step) if isinstance(step, str) else brief(step) for step in steps]
        return HeadraceError(code or self.code, f"{place} {problem}", {"where": where, "path": path})


def placed(where: str, path: str) -> str:
    """Joins a place and a path, as in "argument 'db' of connect, at db.host,". "connect.host" would mislead."""
    if not path or " of " not in where:
        return where + path
    named = re.match(r"argument '(\w+)'", where)
    return f"{where}, at {named[1] + path if named else path.removeprefix('.')},"


def names_secret(where: str, steps: Iterable[Any]) -> bool:
    """Whether a step of the path, or the argument or signal that `where` quotes, has a secret's name."""
    return any(map(is_secret, [*re.findall(r"'([^']*)'", where), *steps]))


def quoted(value: Any) -> str:
    """`brief`, without the secrets inside the value."""
    try:
        return BY_NAME_ONLY.brief(value)
    except Exception:
        return f"<{type(value).__name__}>"


def scrubbed(message: str, value: Any) -> str:
    """What the user's code said of a value, without the secrets inside that."""
    return Masker(lambda: secrets_in(value)).text(message)


def too_deep() -> Fault:
    return Fault(f"is nested more than {MAX_DEPTH} deep, or contains itself. Flatten it.", "payload_too_deep")
