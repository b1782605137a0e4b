"""Responses. Each is made here, so each has the same protective headers and the same escaping."""

import json
import shlex
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from headrace import control_characters, units
from headrace.runs import wait_text
from headrace.runs.events import refused_request
from headrace.runs.status import EARLIER_CALL, FITTING_CODE, OLD_CODE
from headrace.ui.addresses import path_of, url
from headrace_core.errors import HeadraceError
from headrace_core.records import Reason
from headrace_core.values import to_json

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # under no-referrer, a browser sends our own forms with `Origin: null`
    "Cache-Control": "no-store",
}

_CODES = {
    400: ("invalid_request",),
    401: ("unauthorized",),
    403: ("foreign_host", "foreign_origin", "read_only"),
    404: ("page_not_found", "run_not_found", "unknown_flow", "unknown_node", "token_invalid", "schedule_not_found"),
    405: ("method_not_allowed",),
    409: (
        "run_id_conflict",
        "message_id_conflict",
        "not_retryable",
        "not_settleable",
        "outcome_unknown",
        "replan_refused",
        "digest_mismatch",
        "answer_not_open",
        "no_result",
        "tick_failed",
        "backfill_refused",
        "no_scheduler",
    ),
    410: ("run_expired",),
    413: ("body_too_large",),
    429: ("mailbox_full",),
    500: ("internal_error",),
    503: ("store_unavailable", "store_full", "history_unavailable", "cancel_request_failed", "client_closed"),
}
_STATUS = {code: status for status, codes in _CODES.items() for code in codes}

_LONGEST_VALUE = 20_000


def status_of(error: HeadraceError) -> int:
    return _STATUS.get(error.code, 422)


def html(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    page = _templates.get_template(f"{template}.html").render(context, url=partial(url, request))
    return HTMLResponse(page, status, _HEADERS)


def data(value: object, status: int = 200) -> Response:
    return Response(json.dumps(to_json(value)) + "\n", status, _HEADERS, "application/json")


def events(chunks: AsyncIterator[str]) -> Response:
    headers = {**_HEADERS, "X-Accel-Buffering": "no"}  # or nginx would hold the events back
    return StreamingResponse(chunks, headers=headers, media_type="text/event-stream")


def redirect(address: str) -> Response:
    return RedirectResponse(address, 303, _HEADERS)


def refusal(request: Request, error: HeadraceError, has_tokens: bool = False) -> Response:
    path, status = path_of(request), status_of(error)
    here = url(request, path, **request.query_params) if request.method == "GET" else ""
    if path.startswith(("/api/", "/hooks/", "/healthz")):
        response = data({"error": {"code": error.code, "message": error.message, "data": error.data}}, status)
    elif status == 401 and has_tokens:
        response = html(request, "login", status, back=here, wrong=False)
    else:
        response = html(request, "error", status, error=error, status=status, here=here)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _visible(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return control_characters.spelled_out(value)
    return value


def _pretty(value: object, whole: bool = False) -> str:
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and "\n" in value:
        text = value
    elif len(text) > 60:
        text = json.dumps(value, ensure_ascii=False, indent=2)
    more = len(text) - _LONGEST_VALUE
    return text if whole or more <= 0 else f"{text[:_LONGEST_VALUE]}\n… and {more:,} more characters"


def _clipped(text: str, longest: int = 200) -> str:
    return text if len(text) <= longest else f"{text[:longest]}…"


def _brief(value: object, longest: int = 200) -> str:
    return _clipped(json.dumps(value, ensure_ascii=False), longest)


def _inline(arguments: dict[str, Any], longest: int = 80) -> str:
    """Each value is cut short by itself, so that a long one hides none of the others."""
    return ", ".join(f"{name}={_brief(value, longest)}" for name, value in arguments.items())


def _utc(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


_templates = Environment(
    loader=PackageLoader("headrace.ui"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "Reason": Reason,
    "EARLIER_CALL": EARLIER_CALL,
    "FITTING_CODE": FITTING_CODE,
    "OLD_CODE": OLD_CODE,
}
_templates.filters |= {
    "phrase": wait_text.phrase,
    "service": lambda wait: shlex.join(["headrace", *wait_text.service(wait)]),
    "refused_request": refused_request,
    "pretty": _pretty,
    "brief": _brief,
    "inline": _inline,
    "digest": lambda text: sha256(text.encode(errors="replace")).hexdigest()[:12],
    "utc": _utc,
    "count": "{:,}".format,
    "counted": units.counted,
    "clipped": _clipped,
    "duration": units.duration,
    "relative": units.relative,
    "size": units.size,
    "short": lambda node: node.removeprefix("root."),
}
