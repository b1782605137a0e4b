"""What a retry leaves to the waits that it makes anew.

Such a wait loses its token and its signal, so that the webhook of an undone call can't settle the next. But nobody
sends a signal twice just because the code has changed, so a replan gives both back, unless the sender is asked again.
A question always is: its answer may rest on results that are made anew, which its text needn't show.
`questions.py` has the rule for one that is still open.
"""

from collections.abc import Container, Iterable, Mapping
from functools import cache, partial
from typing import cast

from msgspec.structs import replace

from headrace_core import addresses
from headrace_core.flow.graph import OF_BODY, Call, Child, Token, Wait
from headrace_core.records import NodeRecord
from headrace_scheduler.machine import signals, spares
from headrace_scheduler.machine.cells import AnyCell
from headrace_scheduler.machine.growth import awaits_around
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.staleness import Staleness
from headrace_scheduler.machine.step import Step

_STRING_HEADER = 3
"""The most bytes that come before the text of a packed token."""


class Received:
    """A run's signals and tokens, as they were before a retry voided any."""

    def __init__(self, run: Run, cells: list[AnyCell]) -> None:
        self._run, self._cells = run, cells
        self._signals, self._reissued = dict(run.signals), dict(run.header.reissued)
        self._issuers: dict[str, list[AnyCell]] = {}
        for cell in cells:
            if isinstance(cell.op, Token) and cell.record.state == "succeeded":
                self._issuers.setdefault(token_key(cell, cell.op), []).append(cell)

    def keep_tokens(self, records: Mapping[str, NodeRecord]) -> None:
        """A body that still has a token from before the cut will never get another, so that one must stay open."""
        for signal_key, issuers in self._issuers.items():
            if any(awaits_around(cell) and records.get(cell.address) is cell.record for cell in issuers):
                self._restore_token(signal_key)

    def match_questions(self, records: Mapping[str, NodeRecord]) -> None:
        """A body may make a question's token before the question, and that must be for the attempt that comes next.

        But a call whose effect stands has to be repeated with the token that it was given.
        """
        standing = _Inputs(filter(spares.effect_stands, self._cells if self._issuers else ()))
        for signal_key, issuers in self._issuers.items():
            for cell in self._run.waits.get(signal_key, ()) if awaits_around(issuers[0]) else ():
                if (
                    cast(Wait, cell.op).attempts
                    and cell.record.attempts
                    and records.get(cell.address) is not cell.record
                ):
                    if any(issuer in standing for issuer in issuers):
                        self._restore_token(signal_key)
                    else:
                        self._run.header.reissued[signal_key] = cell.record.attempts

    def keep_signals(self, records: Mapping[str, NodeRecord], after_failure: Container[AnyCell], step: Step) -> None:
        """`records` are those that the retry has chosen. What a plain retry would void too stays void."""
        run, failed, fresh = self._run, self._run.header.state == "failed", Staleness(self._cells)
        undone = fresh.reach(cell for cell in self._cells if failed and cell.undone and not fresh.is_caught(cell))
        repeated = _Inputs(cell for cell in self._cells if _is_called_again(cell, records))
        for signal_key, waits in run.waits.items():
            kept = self._signals.get(signal_key)
            anew = any(records.get(each.address) is not each.record for each in waits)
            if kept and kept.answer and anew:
                signals.forget(run, signal_key, step)
                kept = None
            if any(cell in undone or cell in after_failure or (failed and cell.record.failure) for cell in waits):
                continue
            issuers = self._issuers.get(signal_key, [])
            if any(issuer in repeated for issuer in issuers):
                continue
            self._restore_token(signal_key)
            if kept and (anew or signal_key not in run.signals):
                by_name = OF_BODY in signal_key and not (issuers or kept.answer)
                signals.keep(run, signal_key, replace(kept, checked=False, carried=kept.carried or by_name), step)

    def _restore_token(self, signal_key: str) -> None:
        reissued = self._run.header.reissued
        if signal_key in self._reissued:
            reissued[signal_key] = self._reissued[signal_key]
        else:
            reissued.pop(signal_key, None)


def token_key(cell: AnyCell, op: Token) -> str:
    return addresses.signal_key(op.signal_key, cell.frame.legs[: op.depth])


def tokens_of_undone(staleness: Staleness) -> list[AnyCell]:
    """The tokens that async bodies gave to calls that were undone and will run again. Those need new ones."""
    tokens = [cell for cell in staleness.cells if isinstance(cell.op, Token) and cell.record.state == "succeeded"]
    if not tokens:
        return []
    undone = _Inputs(cell for cell in staleness.stale if cell.undone)
    final = _Inputs(cell for cell in staleness.cells if cell.record.irreversible)
    return [cell for cell in tokens if awaits_around(cell) and cell in undone and cell not in final]


def without_tokens(run: Run, calls: list[AnyCell]) -> list[AnyCell]:
    """The calls that weren't given a token. Any other has to run again, since its signal may have been voided."""
    tokens = [cell for cell in run.root.walk() if isinstance(cell.op, Token) and cell.record.state == "succeeded"]
    texts = {cell.record.value[_STRING_HEADER:] for cell in tokens}
    shapes = set(map(_shape, texts))

    @cache  # Many legs may take the same large value.
    def has_token(data: bytes) -> bool:
        return any(not texts.isdisjoint(_texts_in(data, *shape)) for shape in shapes)

    def inputs(call: AnyCell) -> list[bytes]:
        return [*call.node.parts, *(call.frame[use.node].record.value for use in call.node.uses)]

    return [call for call in calls if not any(map(has_token, inputs(call)))] if tokens else calls


def _shape(text: bytes) -> tuple[bytes, int]:
    """A token's start and length. Tokens begin with their run's id, so a run has few shapes to search for."""
    return text[:8], len(text)


def _texts_in(data: bytes, start: bytes, length: int) -> set[bytes]:
    found, at = set(), -1
    while (at := data.find(start, at + 1)) >= 0:
        found.add(data[at : at + length])
    return found


def _is_called_again(cell: AnyCell, records: Mapping[str, NodeRecord]) -> bool:
    if not (isinstance(cell.op, Call | Child) and cell.record.attempts):
        return False
    return records[cell.address] is not cell.record if cell.address in records else not spares.effect_stands(cell)


class _Inputs:
    """Tells which tokens some calls were given."""

    def __init__(self, calls: Iterable[AnyCell]) -> None:
        calls = list(calls)
        self._sources = {call.frame[use.node] for call in calls for use in call.node.uses}
        parts = [part for call in calls for part in call.node.parts]
        data = b"".join(parts + [source.record.value for source in self._sources])
        self._texts = cache(partial(_texts_in, data))

    def __contains__(self, issuer: AnyCell) -> bool:
        """A body may have put the token in an argument, such as a URL, where no edge leads to it."""
        text = issuer.record.value[_STRING_HEADER:]
        return issuer in self._sources or text in self._texts(*_shape(text))
