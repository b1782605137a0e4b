"""Which plans need approval after a run's first. Only runs in which async bodies take part have any.

An approved planned flow has shown all that it will do itself. An async body hasn't, so each of its additions that
isn't sealed needs approval, and so does each such plan of the children and later rounds that it leads to.
"""

from headrace_core.messages import Oversight, Submission
from headrace_core.records import Header


def covers_additions(origin: Submission) -> bool:
    return origin.approval or bool(origin.oversight)


def covers_plans(origin: Submission, header: Header) -> bool:
    return origin.oversight == "all" or (header.grew and covers_additions(origin))


def for_child(origin: Submission, header: Header) -> Oversight:
    return "all" if covers_plans(origin, header) else "additions" if covers_additions(origin) else ""


def edition(origin: Submission, header: Header) -> str:
    """Goes into a plan's digest, so that it can't also approve the same plan in a later round, or after a retry."""
    repeats = (header.round or header.rewinds) and covers_plans(origin, header)
    return f"round {header.round}, retry {header.rewinds}" if repeats else ""
