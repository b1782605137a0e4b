"""Keeps the index of the runs that wait for a person."""

from collections.abc import Iterable

from headrace_core import names
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step


def note_attention(runs: Iterable[Run], step: Step) -> None:
    for run in runs:
        if run.waits or run.origin.approval or run.header.round:
            records = (cell.record for cells in run.waits.values() for cell in cells)
            asked = next((record.ready for record in records if record.reason == "person"), None)
            since = run.header.created if run.header.hold == "approval" else asked
            step.batch.scores[names.ATTENTION][run.record] = since
