"""Finding the work that waits for other code than the live processes have. See `headrace_core.deploys`."""

from collections import Counter
from dataclasses import dataclass, field

from headrace.runs.status import HANDED_BACK
from headrace.runs.waking import about_to_wake, rows_if_readable
from headrace.store.connection import Connection
from headrace_core.deploys import LONGEST_PAUSE_SECONDS
from headrace_core.flow.graph import subject
from headrace_core.records import Reason


@dataclass
class Misfits:
    """The counts are lower bounds."""

    counts: Counter[str] = field(default_factory=Counter)
    """By action or flow."""
    example: str = ""
    """The id of one of the runs."""

    def add(self, name: str, run: str) -> None:
        self.counts[name] += 1
        self.example = run


def find_misfits(connection: Connection, offered: set[str]) -> tuple[Misfits, Misfits, Misfits]:
    """The calls that were handed back, the runs whose arguments are refused, and those whose flow isn't `offered`."""
    calls, runs, flowless = Misfits(), Misfits(), Misfits()
    for head in about_to_wake(connection, LONGEST_PAUSE_SECONDS):
        run, header = head.origin.run, head.header
        if header and header.hold is Reason.FLOW:
            flow = header.flow or head.origin.flow
            if header.misfit:
                runs.add(flow, run)
            elif flow not in offered:
                flowless.add(flow, run)
            continue
        for row in rows_if_readable(connection, run):
            if row.wait and (row.wait.reason, row.wait.name) == (Reason.TIMER, HANDED_BACK):
                calls.add(subject(row.node.op), run)
    return calls, runs, flowless
