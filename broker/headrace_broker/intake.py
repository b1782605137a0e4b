"""How a new run reaches its scheduler: through its inbox or, if it has a tenant, through its partition's intake.

An inbox is read in order, so a start in it would wait behind another tenant's backlog. An intake is an index whose
score is the run's priority and then its tenant, and whose members sort by their time. So its reader can go from tenant
to tenant.
"""

from headrace_broker.batch import Creation, Deferral
from headrace_core import names, turns
from headrace_core.messages import AtIntake, Submission
from headrace_core.packing import pack

BAND = 2**48
"""The range of the scores that have one priority."""
_MOST_BANDS = 15
"""On either side of priority 0. A score is exact only up to 2**53, so those beyond share the outermost."""


def creation(submission: Submission) -> Creation:
    run = submission.run
    index = names.runs_index(submission.flow, "queued")
    deferred = deferral(submission) if submission.tenant else None
    return Creation(names.run_record(run), pack(submission), names.partition(run), index, deferred)


def deferral(submission: Submission) -> Deferral:
    band = max(-_MOST_BANDS, min(-submission.priority, _MOST_BANDS))
    score = band * BAND + int.from_bytes(turns.prefix(submission.tenant)) % BAND
    member = f"{submission.order:016x}{submission.weight:02x}{submission.run}"
    return Deferral(names.intake(names.partition(submission.run)), member, float(score), pack(AtIntake(submission.run)))


def run_of(member: str) -> str:
    return member[18:]


def weight_of(member: str) -> int:
    return int(member[16:18], 16)
