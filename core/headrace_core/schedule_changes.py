"""What setting a schedule does to its record. Schedulers do it, and a client foresees it inside a transaction."""

import math
from datetime import tzinfo

from msgspec.structs import replace

from headrace_core.errors import HeadraceError
from headrace_core.flow.timetable import Timetable
from headrace_core.messages import Definition, SetSchedule
from headrace_core.records import ScheduleRecord
from headrace_core.values import blobs_in

KEPT_OPTIONS = ("priority", "delay", "deadline", "approval", "tags", "queue")
"""Options of a start that are also fields of a template."""


def changed(record: ScheduleRecord | None, request: SetSchedule) -> Definition:
    """The request's definition, with the schedule's own values for what its sender left out."""
    new, left_out = replace(request.definition), request.left_out
    if record is None:
        return new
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
    new.template = replace(new.template, **{name: getattr(old, name) for name in KEPT_OPTIONS if name in left_out})
    if new.flow != record.flow:
        return new
    blobs, of_arguments = set(new.blobs), {digest for digest, _ in blobs_in(old.arguments)}
    if "kwargs" in left_out:
        new.template = replace(new.template, arguments=old.arguments, untyped=old.untyped)
        blobs |= of_arguments
    if "workspace" in left_out:
        new.template = replace(new.template, workspace=old.workspace)
        blobs |= set(record.blobs) - of_arguments
    new.blobs = tuple(sorted(blobs))
    return new


def incomplete(record: ScheduleRecord | None, request: SetSchedule) -> HeadraceError | None:
    """The refusal of a request that leaves out something which the schedule doesn't have either."""
    if "timing" in request.needed and record is None:
        lack = "`cron` or `every`"
    elif "kwargs" in request.needed and not (record and record.flow == request.definition.flow):
        lack = f"the arguments of {request.definition.flow!r} as `kwargs`"
    else:
        return None
    return HeadraceError("invalid_declaration", f"Schedule {request.id!r} wasn't set. Set it again, and pass {lack}.")


def define(record: ScheduleRecord, new: Definition, now: float, zone: tzinfo | None = None) -> None:
    """Only a `zone` that can't be found by its name need be given."""
    old, anchor = record.timing, math.floor(now) if new.timing.every else 0
    timing = replace(new.timing, anchor=old.anchor if new.timing.every == old.every else anchor)
    # A timetable that is new, or has just changed, has missed nothing.
    if timing != old or record.retired is not None:
        table = Timetable(timing, zone)
        record.seen = record.retimed = max(record.seen, now)
        record.next = table.next_tick(record.seen)
    record.paused &= record.retired is None or bool(new.declared)
    record.cron, record.timezone = timing.cron, timing.timezone
    record.every, record.anchor = timing.every, timing.anchor
    record.flow, record.overlap, record.declared, record.retired = new.flow, new.overlap, new.declared, None
    record.template, record.blobs = new.template, new.blobs


def in_code(name: str) -> HeadraceError:
    message = f"Schedule {name!r} is declared in the app's code. Change or remove it there, or pause it."
    return HeadraceError("schedule_in_code", message)
