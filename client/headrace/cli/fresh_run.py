"""The command that does a run's work again from the start."""

from contextlib import suppress

from headrace.inputs.parsing import parsed
from headrace.runs.masked import MaskedRun
from headrace.runs.previews import Previews, in_full
from headrace.runs.snapshot import Snapshot
from headrace.starts.json_arguments import checker_of
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow.timetable import tick_of_run
from headrace_core.values import to_json

LEFT_OUT = "VALUE"
"""In place of a value that is secret, long or unknown."""
_LONGEST_VALUE = 400


def fresh_run(connection: Connection, snapshot: Snapshot) -> tuple[str, ...]:
    """The command's words."""
    origin = snapshot.origin
    if origin.tick and (found := tick_of_run(origin.run)):
        schedule, tick = found
        return "schedules", "backfill", schedule, "--start", tick, "--end", tick, "--repeat"
    arguments = Previews(connection, MaskedRun(connection, snapshot).masker).arguments(origin.arguments)
    words = [f"{name}={_as_typed(connection, origin.flow, name, value)}" for name, value in arguments.items()]
    options = [
        ("--workspace", origin.workspace and LEFT_OUT),
        ("--queue", origin.queue),
        ("--tenant", origin.tenant),
        ("--weight", origin.weight != 1 and origin.weight),
        ("--priority", origin.priority),
        ("--deadline", origin.deadline),
        *(("--tag", tag) for tag in origin.tags if not tag.startswith("schedule:")),
    ]
    words += [f"{option}={value}" for option, value in options if value]
    return "run", origin.flow, *words, *["--approval"] * origin.approval


def _as_typed(connection: Connection, flow: str, name: str, value: object) -> str:
    """Text goes without JSON's quotes, unless its parameter would then read it as something else, such as a number."""
    if not (as_json := in_full(value, _LONGEST_VALUE)):
        return LEFT_OUT
    if not isinstance(value, str):
        return as_json
    if connection.app and (declared := connection.app.find(flow)):
        with suppress(HeadraceError):
            checker, where = checker_of(declared, name)
            if not isinstance(to_json(parsed(checker, value, where)), str):
                return as_json
    return value
