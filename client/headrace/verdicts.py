"""The verdicts that have more to say than their word."""

import json

from headrace_core.errors import Failure, HeadraceError
from headrace_core.values import to_json
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker


class Closed(str):
    """The verdict of a signal or an answer that lost to a different one. It equals "closed"."""

    won: object
    """The value that settled the wait, or the `Failure` with which it was failed."""

    def shown(self, masker: Masker = BY_NAME_ONLY) -> object:
        """`won` as JSON's types, without its secrets."""
        if isinstance(self.won, Failure):
            return {"error": masker.failure(self.won).message}
        return masker.data(to_json(self.won))

    def explained(self, masker: Masker = BY_NAME_ONLY) -> str:
        won = json.dumps(self.shown(masker), ensure_ascii=False)
        return f"Another signal or answer came first, so this one changed nothing. What won: {won:.500}"


def lost_to(won: object) -> Closed:
    verdict = Closed("closed")
    verdict.won = won
    return verdict


class Late(str):
    """The verdict of an answer whose question has closed without one. It equals "closed"."""

    why: str


def late(why: str) -> Late:
    verdict = Late("closed")
    verdict.why = why
    return verdict


class Refused(str):
    """The verdict of a run that refused a request to many runs. It equals "refused"."""

    error: HeadraceError
    """What the same request to this run alone would have raised."""


def refused(error: HeadraceError) -> Refused:
    verdict = Refused("refused")
    verdict.error = error
    return verdict
