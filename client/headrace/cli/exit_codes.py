"""Which exit code an error gives."""

from headrace_core.errors import HeadraceError

_NOT_USAGE = (
    "store_",
    "history_unavailable",
    "no_scheduler",
    "tick_failed",
    "result_timed_out",
    "cancel_request_failed",
    "download_failed",
    "run_expired",
    "dev_failed",
    "copy_",
    "not_retryable",
    "replan_refused",
    "outcome_unknown",
    "key_held",
    "not_settleable",
    "answer_not_open",
    "mailbox_full",
)
"""Errors that are not the fault of the command line."""


def exit_code(error: HeadraceError) -> int:
    return 1 if error.code.startswith(_NOT_USAGE) else 2
