"""Logging for services: readable on a terminal, JSON anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, MutableMapping
from functools import cache
from traceback import TracebackException
from typing import TYPE_CHECKING, Any, cast

from headrace_core.context import acting_context
from headrace_core.tracebacks import text_of
from headrace_core.values.display.masking import BY_NAME_ONLY, Masker

if TYPE_CHECKING:
    from structlog.typing import ExcInfo, FilteringBoundLogger

RECORD_FIELDS = {name: f"headrace_{name}" for name in ("run", "node", "flow", "code")}
"""What standard log records call them. Logging refuses an `extra` that has the name of a record's own attribute."""

_QUIET_SECONDS = 60.0
_MOST_QUIET = 1024
"""An action may put an id in each line that it logs, so there is no end to the kinds of event."""
_quiet_until: dict[str, float] = {}


def logger(**context: object) -> "FilteringBoundLogger":
    """Where the program has configured structlog, that applies. Otherwise events go to the `headrace` logger.

    So a program that embeds Headrace keeps its standard output, and by default sees only warnings.
    """
    import structlog

    if structlog.is_configured():
        return cast("FilteringBoundLogger", structlog.get_logger("headrace", **context))
    return _standard_logger([], context)


def action_logger(masker: Callable[[], Masker], **context: object) -> "FilteringBoundLogger":
    """As `logger`. It masks an action's secrets in any thread, and however the program has configured structlog."""
    import structlog

    def without_secrets(log: object, method: str, event: MutableMapping[str, Any]) -> Any:
        if not masker().has_secrets:
            return event
        return masker().fields(structlog.processors.format_exc_info(log, method, event))

    if not structlog.is_configured():
        return _standard_logger([without_secrets], context)
    processors = [without_secrets, *structlog.get_config()["processors"]]
    wrapped = structlog.wrap_logger(None, processors, logger_factory_args=["headrace"])
    return cast("FilteringBoundLogger", wrapped.bind(**context))


def _standard_logger(more: list[Any], context: dict[str, object]) -> "FilteringBoundLogger":
    import structlog

    processors: list[Any] = [
        structlog.stdlib.filter_by_level,
        *more,
        _sparingly,
        structlog.processors.format_exc_info,
        _masked,
        _as_sentence,
    ]
    wrapped = structlog.wrap_logger(logging.getLogger("headrace"), processors, structlog.stdlib.BoundLogger)
    return cast("FilteringBoundLogger", wrapped.bind(**context))


@cache
def stamp_records() -> None:
    """Give every standard log record of this process the run and the node of the action that made it, if one did.

    The record loses that action's secrets here, since the program may have handlers of its own.
    """
    make = logging.getLogRecordFactory()

    def stamped(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, context = make(*args, **kwargs), acting_context()
        record.headrace_run, record.headrace_node = (context.run_id, context.node_id) if context else ("", "")
        if context and (masker := _masker()).has_secrets:
            mask_record(record, masker)
        return record

    logging.setLogRecordFactory(stamped)


def mask_record(record: logging.LogRecord, masker: Masker) -> None:
    """A record that shows no secret keeps its template and its arguments, by which tools group records."""
    if isinstance(record.msg, dict):  # as structlog passes its events on
        record.msg = masker.fields(record.msg)
    else:
        try:
            message = record.getMessage()
        except Exception:  # Logging would print the arguments with its complaint.
            message = f"{record.msg} {record.args!r}"
        if (masked := masker.text(message)) != message:
            record.msg, record.args = masked, ()
    if record.exc_info:
        record.exc_text = masker.text(logging.Formatter().formatException(record.exc_info))


def _masker() -> Masker:
    return getattr(acting_context(), "log_masker", BY_NAME_ONLY)


def _from_record(_: object, __: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    record = event["_record"]
    facts = {name: value for name, field in RECORD_FIELDS.items() if (value := getattr(record, field, ""))}
    return {**event, "logger": record.name, **facts}


def _sparingly(log: logging.Logger, _: str, event: MutableMapping[str, Any]) -> MutableMapping[str, Any]:
    """Where the program hasn't set up logging, print each kind of event at most once a minute."""
    import structlog

    if not log.hasHandlers():
        now, kind = time.monotonic(), str(event["event"])
        if now < _quiet_until.get(kind, now):
            raise structlog.DropEvent
        if len(_quiet_until) >= _MOST_QUIET:
            _quiet_until.clear()
        _quiet_until[kind] = now + _QUIET_SECONDS
        for detail in ("worker", "member", "traceback"):  # an action's traceback comes with `RunFailed`
            event.pop(detail, None)
    return event


def _masked(_: object, __: str, event: MutableMapping[str, Any]) -> Any:
    """Mask by name, in URLs and, inside an action, its secrets. Elsewhere the caller must mask a run's secrets."""
    return _masker().fields(event)


def _as_sentence(_: object, __: str, event: MutableMapping[str, Any]) -> str:
    """One line that starts with "headrace:", since without a handler the logger's name isn't printed."""
    what, traces = event.pop("event"), [event.pop(name, None) for name in ("exception", "traceback")]
    details = ", ".join(f"{name}={value!r}" for name, value in event.items())
    line = f"headrace: {what} ({details})" if details else f"headrace: {what}"
    return "\n".join([line, *filter(None, traces)]).rstrip()


def _traceback(exc_info: "ExcInfo") -> str:
    return text_of(TracebackException(*exc_info, compact=True)).removesuffix("\n")


def configure_logging(level: str = "info") -> None:
    """For a process that Headrace's command line owns. Everything goes to standard error, libraries' records too."""
    import structlog

    threshold = logging.getLevelNamesMapping()[level.upper()]
    terminal = sys.stderr.isatty()
    stamps: list[Any] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if terminal else "iso", utc=not terminal),
    ]
    # Plain tracebacks, because the rich ones print local variables, and those may hold a password.
    renderers: list[Any] = [
        structlog.processors.ExceptionRenderer(_traceback),
        _masked,
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback, repr_native_str=True)
        if terminal
        else structlog.processors.JSONRenderer(),
    ]
    structlog.configure(
        processors=[*stamps, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
        cache_logger_on_first_use=True,
    )
    handler = logging.StreamHandler()
    formatter = structlog.stdlib.ProcessorFormatter
    before = [*stamps, _from_record]
    handler.setFormatter(formatter(processors=[formatter.remove_processors_meta, *renderers], foreign_pre_chain=before))
    logging.basicConfig(level=threshold, handlers=[handler])
