"""Turning exceptions into failures, and matching failures against the errors that users name."""

import traceback
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from types import FrameType, TracebackType
from typing import TypeGuard

from headrace_core.errors import Failure, HeadraceError
from headrace_core.tracebacks import text_of
from headrace_core.values.introspection.class_names import class_name

UNCATCHABLE = frozenset(
    {"cancelled", "deadline_exceeded", "max_rounds_exceeded", "outcome_unknown", "undo_failed"}
    | {"flow_cycle_detected", "foreign_execution", "graph_too_large", "irreversible_in_race"}
)

_TIMEOUTS = frozenset({"attempt_timed_out", "wait_timed_out", "poll_exhausted"})
OS_ERROR_FIELDS = ("errno", "strerror", "filename", "filename2")
"""Python keeps these outside the exception's `__dict__`."""
OWN_PACKAGES = frozenset({"headrace", "headrace_core", "headrace_broker", "headrace_scheduler", "headrace_worker"})
_TEXT_LIMIT = 16_000
_DATA_BYTES = 64 * 1024
_SCALAR_BYTES = 9


def is_unknown(why: Failure | None) -> bool:
    return why is not None and why.code == "outcome_unknown"


def had_no_effect(why: Failure | None) -> bool:
    return why is not None and why.code == "no_effect"


def is_own(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in OWN_PACKAGES


def failure(code: str, message: str, **data: object) -> Failure:
    """A failure that no exception stands behind. `catch` takes it for a `HeadraceError`, or a `TimeoutError` too."""
    classes = (TimeoutError, HeadraceError) if code in _TIMEOUTS else (HeadraceError,)
    bases = tuple(map(class_name, (*classes, Exception, BaseException)))
    return Failure(code, bounded_text(message), type=classes[0].__name__, data=data, bases=bases)


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<its __str__ raised>"


def failure_of(error: BaseException, code: str = "action_failed") -> Failure:
    """Describe any exception, however badly it behaves. A `HeadraceError` keeps its code, unless it's another run's."""
    if _has_own_code(error):
        code, message, attributes = error.code, error.message, error.data
    else:
        message, attributes = message_of(error), vars(error)
        with suppress(Exception):
            if isinstance(error, OSError):
                fields = {name: value for name in OS_ERROR_FIELDS if (value := getattr(error, name)) is not None}
                attributes = {**fields, **attributes}
    described = traceback.TracebackException(type(error), error, _from_users_code(error.__traceback__))
    if isinstance(error, HeadraceError):  # a refusal: where Headrace noticed it is no help
        described.stack = traceback.StackSummary.extract(
            (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if not is_own(frame)
        )
    return Failure(
        code,
        bounded_text(message),
        type=type(error).__name__,
        traceback=bounded_text(text_of(described)),
        data=_plain_attributes(attributes),
        bases=_bases(error),
        members=_members(error),
    )


def all_failed(failures: Mapping[str, Failure]) -> Failure:
    """The failure of a race, from that of each arm. Like a group, it is caught only by errors that cover every one."""
    first, *others = failures.values()
    message = bounded_text("Every arm failed. " + " ".join(f"({name}) {why}" for name, why in failures.items()))
    data = {**first.data, "arms": {name: why.code for name, why in failures.items()}}
    if all((why.code, why.bases, why.members) == (first.code, first.bases, first.members) for why in others):
        return replace(first, message=message, data=data)
    code = next((why.code for why in failures.values() if why.code in UNCATCHABLE), "all_arms_failed")
    members = (member for why in failures.values() for member in why.members or [(why.code, *why.bases)])
    return replace(
        failure("all_arms_failed", message, arms=data["arms"]),
        code=code,
        traceback=first.traceback,
        members=() if code in UNCATCHABLE else tuple(dict.fromkeys(members)),
    )


def matches(failure: Failure, errors: Collection[str]) -> bool:
    """Whether `errors` covers the whole failure. As with `except*`, a group is covered only if all its members are."""
    if failure.code in errors or _any_named(failure.bases, errors):
        return True
    return bool(failure.members) and all(_any_named(member, errors) for member in failure.members)


def involves(failure: Failure, errors: Collection[str]) -> bool:
    """Whether `errors` covers the failure or, for a group, any one of its members."""
    return matches(failure, errors) or any(_any_named(member, errors) for member in failure.members)


def bounded_text(text: str) -> str:
    """Text of bounded length that can be stored as UTF-8."""
    if len(text) > _TEXT_LIMIT:
        text = f"{text[: _TEXT_LIMIT // 2]}\n… {len(text) - _TEXT_LIMIT} characters …\n{text[-_TEXT_LIMIT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def _any_named(names: tuple[str, ...], errors: Collection[str]) -> bool:
    return any(name in errors for name in names)


def _bases(error: BaseException) -> tuple[str, ...]:
    return tuple(class_name(cls) for cls in type(error).__mro__[:-1])


def _members(error: BaseException) -> tuple[tuple[str, ...], ...]:
    """A member can be named by its classes, by its code if it has one, or by the classes of a group around it."""
    members: dict[tuple[str, ...], None] = {}
    pending: list[tuple[BaseException, tuple[str, ...]]] = []
    if isinstance(error, BaseExceptionGroup):
        pending += [(inner, ()) for inner in error.exceptions]
    for member, around in pending:
        code = (member.code,) if _has_own_code(member) else ()
        names = tuple(dict.fromkeys((*code, *_bases(member), *around)))
        if isinstance(member, BaseExceptionGroup):
            pending += [(inner, names) for inner in member.exceptions]
        else:
            members[names] = None
    return tuple(members)


def _has_own_code(error: BaseException) -> TypeGuard[HeadraceError]:
    return isinstance(error, HeadraceError) and not hasattr(error, "run_id")


def _from_users_code(entry: TracebackType | None) -> TracebackType | None:
    while entry and is_own(entry.tb_frame):
        entry = entry.tb_next
    return entry


def _plain_attributes(attributes: Mapping[str, object]) -> dict[str, object]:
    """Those that are public and plain, and fit in `_DATA_BYTES` together. One that doesn't fit is left out whole."""
    kept, room = {}, _DATA_BYTES
    for name, value in attributes.items():
        if type(name) is str and name[:1] != "_" and (left := _room_after([name, value], room, 4)) >= 0:
            kept[name], room = value, left
    return kept


def _room_after(value: object, room: int, depth: int) -> int:
    """Negative if the value doesn't fit, or wouldn't come back from every decoder as it went in."""
    room -= _SCALAR_BYTES
    if type(value) is dict and all(type(key) is str for key in value):
        value = [*value, *value.values()]
    if type(value) is list and depth > 0 and len(value) <= 256:
        for item in value:
            if (room := _room_after(item, room, depth - 1)) < 0:
                break
        return room
    if type(value) is str and bounded_text(value) == value:
        return room - len(value.encode())
    return room if value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**63) else -1
