"""What a schedule keeps when it is set again."""

from msgspec.structs import replace

from headrace_core.identity import schedule_owner
from headrace_core.messages import Definition, SetSchedule
from headrace_core.records import ScheduleRecord
from headrace_core.values import blobs_in
from headrace_scheduler.machine.step import Step


def changed(record: ScheduleRecord, request: SetSchedule, step: Step) -> Definition:
    """The request's definition, with the schedule's own values for what its sender left out."""
    new, left_out = replace(request.definition), request.left_out
    if "timing" in left_out:
        new.timing = replace(record.timing, timezone=new.timing.timezone)
    if "timezone" in left_out:
        new.timing = replace(new.timing, timezone=record.timezone)
    if "overlap" in left_out:
        new.overlap = record.overlap
    if not ((old := record.template) and new.template):
        return new
    if old.tenant and not new.template.tenant:
        new.template = replace(new.template, tenant=old.tenant, weight=old.weight)
    if "kwargs" in left_out and new.flow == record.flow:
        new.template = replace(new.template, arguments=old.arguments, untyped=old.untyped)
        new.blobs = tuple(sorted({*new.blobs, *(digest for digest, _ in blobs_in(old.arguments))}))
        step.reference(schedule_owner(new.template.secret), old.arguments)
    return new
