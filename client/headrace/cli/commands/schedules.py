"""`schedules`: lists them, makes them and steers them."""

import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from headrace.backfill_status import BackfillStatus
from headrace.backfills import PlannedTick
from headrace.cli.findings.schedules import with_misfits
from headrace.cli.inputs import arguments
from headrace.cli.inputs.options import AsJson, Pairs, day_or_moment, duration
from headrace.cli.output import note, show, show_json, show_listing, table
from headrace.cli.progress.many import await_all, note_cache_use
from headrace.cli.target import Target
from headrace.client import Client
from headrace.schedule_status import ScheduleStatus, reachable, records_of
from headrace.units import counted
from headrace_broker.shards.store import LeftOut
from headrace_core.errors import HeadraceError
from headrace_core.messages import FINISHED

Verb = Literal["list", "show", "set", "pause", "resume", "trigger", "backfill", "delete"]
_DONE = {"set": "set", "pause": "paused", "resume": "resumed", "delete": "deleted"}
_SCHEDULER_SECONDS = 10.0


@dataclass(frozen=True)
class When:
    cron: Annotated[str | None, Option(metavar="LINE", help="For set: a cron line, such as '30 2 * * *'.")] = None
    every: Annotated[float | None, duration("For set: an interval, such as 15m.")] = None
    timezone: Annotated[
        str | None, Option(metavar="ZONE", help="For set: an IANA name. A new schedule has UTC, or Django's TIME_ZONE.")
    ] = None
    overlap: Annotated[
        Literal["skip", "allow"] | None,
        Option(help="For set: what a tick does while the last run is unfinished. A new schedule has skip."),
    ] = None
    start: Annotated[date | None, day_or_moment("For backfill: the first day or time.")] = None
    end: Annotated[date | None, day_or_moment("For backfill: the last day or time, which is included.")] = None
    repeat: Annotated[
        bool, Option("--repeat", help="For backfill: also run each tick whose run has finished again.")
    ] = False
    dry_run: Annotated[bool, Option("--dry-run", help="For backfill: only list the ticks, and which would start.")] = (
        False
    )
    wait: Annotated[
        bool, Option("--wait", help="For backfill: wait for the runs, and exit with 1 unless they succeed.")
    ] = False


def schedules(
    what: Annotated[Verb, Argument(help="What to do.")] = "list",
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The schedule.")] = None,
    flow: Annotated[str | None, Argument(metavar="[FLOW]", help="For set: the flow or action to start.")] = None,
    pairs: Pairs = None,
    *,
    target: Target,
    when: When,
    as_json: AsJson = False,
) -> None:
    """List the schedules, or show, set, pause, resume, trigger, backfill or delete one.

    `show` adds its latest backfills, and the ticks that started no run.
    `trigger` and `backfill` print the ids of their runs.
    On an existing schedule, `set` keeps the timing, the zone, the overlap and the arguments that are left out.
    In a backfill, a date is that whole day in the schedule's zone, and a time without an offset is local.

    \b
      headrace schedules -A app.py
      headrace schedules set -A app.py digest-7 digest user=7 --cron '0 8 * * *' --timezone Asia/Tokyo
      headrace schedules backfill -A app.py digest-7 --start 2030-01-01 --end 2030-01-07 --dry-run
    """
    if (name is None) != (what == "list") or (flow is None) == (what == "set"):
        words = {"list": "no name", "set": "a schedule's name, a flow and its arguments"}.get(what, "a schedule's name")
        hint = " Give its days or times as --start and --end." if what == "backfill" else ""
        raise HeadraceError("invalid_usage", f"`schedules {what}` takes {words}, and no other words.{hint}")
    if (when.dry_run or when.repeat or when.wait) and what != "backfill":
        hint = " To wait for a triggered run, give its id to `headrace result`." if what == "trigger" else ""
        raise HeadraceError("invalid_usage", f"--dry-run, --repeat and --wait are only for `schedules backfill`.{hint}")
    if when.dry_run and when.wait:
        raise HeadraceError("invalid_usage", "--dry-run starts no runs to wait for. Leave out --wait.")
    if name is None or what == "show":
        with target.look() as client:
            return _list_all(client, target, as_json) if name is None else _show(client, name, target, as_json)
    if what == "set" and target.absent:
        target.connect().close()
    if what == "backfill":
        return _backfill(name, when, target, as_json)
    if what == "trigger":
        with target.steer() as client:
            _await_scheduler(target, client, name)
            _warn_of_other_code(target, client, name)
            id = client.schedules.trigger(name).id
        return _show_runs(name, [id], target, as_json)
    with target.steer() as client:
        verdict = _set(client, name, flow, pairs, when) if flow else getattr(client.schedules, what)(name)
    if as_json:
        return show_json({"schedule": name, "verdict": verdict})
    return show(f"Schedule {name!r} {'will be' if verdict == 'queued' else 'is'} {_DONE[what]}" + _ending(verdict))


def _await_scheduler(target: Target, client: Client, name: str) -> None:
    """The fleet may have just been started. If no scheduler comes, that is for the command itself to report."""

    def is_ready() -> bool:
        """A new scheduler stores the schedules in its code a moment after it is up."""
        is_in_code = target.app is not None and name in target.app.schedules
        return client.connection.has_scheduler() and (not is_in_code or name in records_of(client.connection, [name]))

    if target.embedded or is_ready():
        return
    which = "has that schedule yet" if client.connection.has_scheduler() else "is up"
    note(f"No scheduler {which}. Waiting up to {_SCHEDULER_SECONDS:g} s for one.")
    deadline = time.monotonic() + _SCHEDULER_SECONDS
    while time.monotonic() < deadline and not is_ready():
        time.sleep(0.1)


def _warn_of_other_code(target: Target, client: Client, name: str) -> None:
    with suppress(HeadraceError):  # An unknown schedule or an outage is for the command itself to report.
        target.warn_of_other_code(client, client.schedules.get(name).flow)


def _ending(verdict: str) -> str:
    return " once a scheduler is up." if verdict == "queued" else "."


def _set(client: Client, name: str, flow: str, pairs: list[str] | None, when: When) -> str:
    kwargs = arguments.from_pairs(client.starter.resolve(flow), pairs) if pairs else None
    return client.schedules.set(
        name, flow, cron=when.cron, every=when.every, timezone=when.timezone, kwargs=kwargs, overlap=when.overlap
    )


def _backfill(name: str, when: When, target: Target, as_json: bool) -> None:
    if not (when.start and when.end):
        raise HeadraceError("invalid_usage", "A backfill needs --start and --end.")
    if when.dry_run:
        with target.look() as client:
            _warn_of_other_code(target, client, name)
            plan = client.schedules.plan_backfill(name, when.start, when.end, repeat=when.repeat)
        rows = [(_time(each.tick), each.state, each.run, each.run_state) for each in plan]
        show_listing(plan, as_json, ("tick", "state", "run", "latest run"), rows, "It has no tick in that time.")
        if plan:
            note(_summary(plan, "would start"))
        return
    plan, serves = [], when.wait and target.embedded
    with ExitStack() as afterwards, target.serve() if when.wait else target.steer() as client:
        _await_scheduler(target, client, name)
        _warn_of_other_code(target, client, name)
        with suppress(HeadraceError):  # It is only for the summary, so it mustn't stop the backfill.
            plan = client.schedules.plan_backfill(name, when.start, when.end, repeat=when.repeat)
        runs = client.schedules.backfill(name, when.start, when.end, repeat=when.repeat)
        show_ids = partial(_show_runs, name, [run.id for run in runs], target, as_json, hint=not serves)
        # While this process serves the store, its standard output is redirected.
        afterwards.callback(show_ids) if target.embedded else show_ids()
        if plan:
            note(_summary(plan, "started"))
        if when.wait and runs:
            ended_well = await_all(target, client, ids := [run.id for run in runs])
            note_cache_use(client, ids)
            target.repeat_warning_of_other_code()
            if not ended_well:
                raise Exit(1)


def _summary(plan: list[PlannedTick], verb: str) -> str:
    left = [each for each in plan if each.state != "due"]
    text = f"{counted(len(plan) - len(left), 'tick')} {verb}"
    if not left:
        return f"{text}."
    states = Counter(each.run_state if each.run_state in (*FINISHED, "expired") else "unfinished" for each in left)
    told = ", ".join(f"{states[each]:,} {each}" for each in ("failed", "cancelled", "unfinished") if states[each])
    text += f", {len(left):,} had already run" + (f" ({told})." if told else ".")
    if covered := sum(each.state == "covered" for each in left):
        text += f" {covered:,} ran at another time, before the timing changed."
    return text + " To run the finished ones again, add --repeat." * (states["unfinished"] < len(left))


def _show_runs(name: str, ids: list[str], target: Target, as_json: bool, hint: bool = True) -> None:
    if as_json:
        show_json({"schedule": name, "runs": ids})
    else:
        show("\n".join(ids)) if ids else note("No tick in that time is left to run.")
    if ids and hint and target.embedded:
        note(target.serving_hint(ids[-1]))


def _list_all(client: Client, target: Target, as_json: bool) -> None:
    """A list that lacks some shards' schedules exits with 1, so that no script takes it for the whole."""
    left_out, found = LeftOut(client.connection.store), reachable(client.connection)
    found = with_misfits(client.connection, found, target.app)
    if not left_out.count():
        return _list(found, as_json)
    _list(found, as_json, "The shards that answered have no schedule.")
    raise Exit(1)


def _list(found: list[ScheduleStatus], as_json: bool, if_empty: str = "No scheduler has seen a schedule.") -> None:
    last = "last run", "state", "skipped", "missed", "note"
    headings = ("schedule", "flow", "tenant", "when", "timezone", "next", *last)
    show_listing(found, as_json, headings, [*map(_row, found)], if_empty)


def _row(each: ScheduleStatus) -> tuple[object, ...]:
    when, upcoming = each.cron or f"every {each.every} s", "paused" if each.paused else each.next and _time(each.next)
    unfinished = (f"A backfill is {one.state}." for one in each.backfills if one.state not in ("finished", "unknown"))
    last = each.run, each.state, each.skipped, each.missed, " ".join(filter(None, [each.note, next(unfinished, "")]))
    return each.name, each.flow, each.tenant, when, each.timezone, upcoming, *last


def _show(client: Client, name: str, target: Target, as_json: bool) -> None:
    (found,) = with_misfits(client.connection, [client.schedules.get(name)], target.app)
    if not as_json:
        _list([found], False)
        if found.backfills:
            headings = ("backfill", "state", "began", "first tick", "last tick", "runs")
            show(f"\n{table(headings, map(_backfill_row, found.backfills))}\n")
    rows = [(gap.reason, gap.count, _time(gap.first), _time(gap.last), gap.note) for gap in found.gaps]
    show_listing(found, as_json, ("gap", "ticks", "first", "last", "note"), rows, "It has skipped and missed no tick.")
    if not as_json:
        note(f"To list its runs: {target.command('runs', '--tag', f'schedule:{name}')}")
        if found.backfills:
            note(f"To list its latest backfill's: {target.command('runs', '--tag', found.backfills[0].tag)}")
        for each in found.backfills:
            if each.state == "interrupted" and each.resume:
                rest = "--start", each.resume.isoformat(), "--end", each.end.isoformat(), *["--repeat"] * each.repeat
                note(f"To finish {each.tag}: {target.command('schedules', 'backfill', name, *rest)}")


def _backfill_row(each: BackfillStatus) -> tuple[object, ...]:
    rest = f". Ticks up to {_time(each.end)} are left." if each.resume else ""
    return each.tag, each.state, _time(each.began), _time(each.first), _time(each.last), each.progress + rest


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
