"""Turning exceptions into failures, and matching failures against the errors that users name."""

import traceback
from collections.abc import Collection
from contextlib import suppress
from types import FrameType, TracebackType

from headrace_core.errors import Failure, HeadraceError
from headrace_core.values.introspection.class_names import class_name

UNCATCHABLE = frozenset(
    {"cancelled", "deadline_exceeded", "max_rounds_exceeded", "outcome_unknown", "undo_failed"}
    | {"flow_cycle_detected", "foreign_execution", "graph_too_large"}
)

_TIMEOUTS = frozenset({"attempt_timed_out", "wait_timed_out", "poll_exhausted"})
OWN_PACKAGES = frozenset({"headrace", "headrace_core", "headrace_broker", "headrace_scheduler", "headrace_worker"})
_TEXT_LIMIT = 16_000


def is_unknown(why: Failure | None) -> bool:
    return why is not None and why.code == "outcome_unknown"


def is_own(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in OWN_PACKAGES


def failure(code: str, message: str, **data: object) -> Failure:
    """A failure that no exception stands behind. `catch` takes it for a `HeadraceError`, or a `TimeoutError` too."""
    classes = (TimeoutError, HeadraceError) if code in _TIMEOUTS else (HeadraceError,)
    bases = tuple(map(class_name, (*classes, Exception, BaseException)))
    return Failure(code, printable(message), type=classes[0].__name__, data=data, bases=bases)


def failure_of(error: BaseException, code: str = "action_failed") -> Failure:
    """Describe any exception, however badly it behaves. A `HeadraceError` keeps its code, unless it's another run's."""
    if isinstance(error, HeadraceError) and not hasattr(error, "run_id"):
        code, message, attributes = error.code, error.message, error.data
    else:
        message, attributes = "<its __str__ raised>", vars(error)
        with suppress(Exception):
            message = str(error)
    described = traceback.TracebackException(type(error), error, _from_users_code(error.__traceback__))
    if isinstance(error, HeadraceError):  # a refusal: where Headrace noticed it is no help
        described.stack = traceback.StackSummary.extract(
            (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_own(frame)
        )
    lines = described.format()
    return Failure(
        code,
        printable(message),
        type=type(error).__name__,
        traceback=printable("".join(lines)),
        data={name: value for name, value in attributes.items() if name[:1] != "_" and _is_plain(value)},
        bases=tuple(class_name(cls) for cls in type(error).__mro__[:-1]),
    )


def matches(failure: Failure, errors: Collection[str]) -> bool:
    return failure.code in errors or any(base in errors for base in failure.bases)


def printable(text: str) -> str:
    """Text of bounded length that can be stored as UTF-8."""
    if len(text) > _TEXT_LIMIT:
        text = f"{text[: _TEXT_LIMIT // 2]}\n… {len(text) - _TEXT_LIMIT} characters …\n{text[-_TEXT_LIMIT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _from_users_code(entry: TracebackType | None) -> TracebackType | None:
    while entry and is_own(entry.tb_frame):
        entry = entry.tb_next
    return entry


def _is_plain(value: object, depth: int = 3) -> bool:
    """Whether a value is small, and comes back from any decoder as it went in."""
    if type(value) is str:
        return printable(value) == value
    if type(value) is int:
        return abs(value) < 2**63
    if type(value) is list:
        return depth > 0 and len(value) <= 256 and all(_is_plain(item, depth - 1) for item in value)
    if type(value) is dict:
        return all(type(key) is str for key in value) and _is_plain([*value, *value.values()], depth)
    return value is None or type(value) in (bool, float)
