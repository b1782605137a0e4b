"""The options that several commands share."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from headrace.runs.search import Search
from headrace_core.messages import RunState

_UNITS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def spread(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a group of options as one dataclass. Typer sees each field as a parameter."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {n: p.annotation for n, p in parameters.items() if dataclasses.is_dataclass(p.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def gathering(**given: Any) -> None:
        gathered = {name: groups[name](**{field: given.pop(field) for field in fields[name]}) for name in groups}
        command(**gathered, **given)

    flat = [p for name, own in parameters.items() for p in fields.get(name, {name: own}).values()]
    gathering.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    gathering.__annotations__ = {p.name: p.annotation for p in flat}
    return gathering


def duration(help: str) -> Any:
    return Option(parser=_seconds, metavar="TIME", help=help)


def moment(help: str) -> Any:
    return Option(parser=_moment, metavar="WHEN", help=help)


def day_or_moment(help: str) -> Any:
    return Option(parser=_day_or_moment, metavar="WHEN", help=help)


def past(help: str) -> Any:
    return Option(parser=_past, metavar="WHEN", help=help)


def _past(text: str) -> datetime:
    """A time, or a length of time before now, such as 2h."""
    if re.fullmatch(r"[\d.]{1,5} ?[smhd]", text):
        return datetime.now(UTC) - timedelta(seconds=_seconds(text))
    return _moment(text)


def _day_or_moment(text: str) -> date:
    with suppress(ValueError):
        return date.fromisoformat(text)
    return _moment(text)


def _moment(text: str) -> datetime:
    try:
        given = datetime.fromisoformat(text)
        return given if given.tzinfo else given.astimezone()
    except (ValueError, OverflowError):
        raise BadParameter(f"{text!r} is not a time. Write 2030-01-31T09:00, or 2030-01-31T09:00Z for UTC.") from None


def _seconds(text: str) -> float:
    if found := re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(ms|[smhd]?)", text):
        return float(found[1]) * _UNITS[found[2]]
    raise BadParameter(f"{text!r} is not a length of time. Write 90, 90s, 15m, 2h or 7d.")


_APP = Option(
    "--app", "-A", envvar="HEADRACE_APP", metavar="APP", help="A file or a module, with an optional :attribute."
)
AppPath = Annotated[str, _APP]
OptionalAppPath = Annotated[str | None, _APP]
AppName = Annotated[
    str | None,
    Option("--app-name", envvar="HEADRACE_APP_NAME", metavar="NAME", help="In place of -A, when its code isn't here."),
]
Url = Annotated[
    str | None,
    Option("--url", envvar="HEADRACE_URL", metavar="URL", help="The store. By default the embedded one in .headrace/."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
AllowVolatile = Annotated[
    bool,
    Option("--allow-volatile", envvar="HEADRACE_ALLOW_VOLATILE", help="Serve even from a Redis that may lose runs."),
]
Threads = Annotated[int, Option(min=1, metavar="N", help="Plain actions and actors that each process runs at once.")]
LogLevel = Annotated[
    Literal["debug", "info", "warning", "error"],
    Option(envvar="HEADRACE_LOG_LEVEL", case_sensitive=False, help="The least that is logged."),
]
RunId = Annotated[str, Argument(metavar="RUN", help="A run's id, or 'last' for the one started last.")]
FlowName = Annotated[str, Argument(metavar="FLOW", help="A flow, or an action to run alone.")]
Pairs = Annotated[
    list[str] | None,
    Argument(metavar="NAME=VALUE", help="Its arguments, read by their annotations. Lists and records are JSON."),
]
Workspace = Annotated[
    Path | None, Option(exists=True, file_okay=False, metavar="FOLDER", help="The files that the run may read.")
]
Out = Annotated[Path | None, Option(file_okay=False, metavar="FOLDER", help="Write the files that it produced here.")]


@dataclasses.dataclass(frozen=True)
class Filter:
    flow: Annotated[str | None, Option(metavar="NAME", help="Only runs of this flow.")] = None
    state: Annotated[RunState | None, Option(help="Only runs in this state.")] = None
    tag: Annotated[str | None, Option(metavar="TEXT", help="Only runs with this tag.")] = None
    tenant: Annotated[str | None, Option(metavar="TEXT", help="Only runs of this tenant.")] = None
    text: Annotated[str | None, Option("--text", metavar="TEXT", help="Part of an id, a tag or an argument.")] = None
    error: Annotated[str | None, Option(metavar="TEXT", help="An error's class or code, or part of its message.")] = (
        None
    )
    since: Annotated[datetime | None, past("From this time, or this long ago.")] = None
    until: Annotated[datetime | None, past("Up to this time, or this long ago.")] = None

    def search(self) -> Search:
        return Search.of(self.flow, self.state, self.tag, self.tenant, self.text, self.since, self.until, self.error)
