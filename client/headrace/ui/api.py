"""The JSON API, and the webhooks."""

import shlex
from collections.abc import Callable
from datetime import date, datetime
from typing import Any, cast

from starlette.responses import Response

from headrace import bulk, fleet_status
from headrace.answering import Answering
from headrace.client import Client
from headrace.runs.masked import MaskedRun
from headrace.runs.nodes import Row, node_status
from headrace.runs.status import NodeStatus
from headrace.starts.json_arguments import declared_flow, from_json
from headrace.ui import queries
from headrace.ui.access.users import unreachable
from headrace.ui.filters import NAMES
from headrace.ui.responses import data
from headrace.ui.visit import Visit, invalid
from headrace.verdicts import Closed, Late
from headrace_broker.shards.store import shards_down
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.identity import read_token
from headrace_core.messages import Author

_START_OPTIONS: dict[str, type] = {"priority": int, "delay": object, "deadline": object, "approval": bool, "tags": list}
_START_OPTIONS |= {"queue": str, "tenant": str, "weight": int}
"""Those that go to `with_options` as they are. It checks their values."""


def _runs(visit: Visit) -> object:
    return queries.runs_by_cursor(visit) if "cursor" in visit.request.query_params else queries.runs(visit)


def _nodes(visit: Visit) -> object:
    nodes: list[Row | NodeStatus] = [*visit.snapshot.steps, *visit.snapshot.unrepeated()]
    page = queries.page(visit, queries.in_state(visit, nodes))
    statuses = (node_status(node) if isinstance(node, Row) else node for node in page.items)
    return vars(page) | {"items": list(map(visit.shown.node, statuses))}


def _result(visit: Visit) -> object:
    """Whole and unmasked, unlike a preview."""
    if visit.user.read_only:
        raise visit.user.forbidden()
    snapshot = visit.snapshot
    source = snapshot.row(visit.query("node")) if visit.query("node") else snapshot.header
    if source and source.state == "succeeded" and source.value:
        return visit.connection.decode(source.value)
    raise HeadraceError("no_result", "There is no result: it has not succeeded, or its result has expired.")


def _required(options: dict[str, Any], name: str) -> Any:
    if name not in options:
        raise invalid(f"The body lacks `{name}`. Send it as a field of a JSON object.")
    return options[name]


def _steer(visit: Visit) -> str:
    match verb := visit.request.path_params["verb"]:
        case "cancel" | "pause" | "resume":
            visit.options()
            return str(getattr(visit.run(), verb)())
        case "retry":
            return visit.run().retry(**visit.options(replan=bool))
        case "approve":
            return visit.run().approve(_required(visit.options(digest=str), "digest"))
        case "reject":
            options = visit.options(digest=str, reason=str)
            return visit.run().reject(_required(options, "digest"), options.get("reason", ""))
        case "signal":
            options = visit.options(name=str, value=object)
            return _signal(visit, _required(options, "name"), options.get("value"))
        case "send":
            options = visit.options(name=str, value=object, id=str)
            return visit.run().send(_required(options, "name"), options.get("value"), _once_by(visit, options, "id"))
        case "settle":
            options = visit.options(node=str, result=object, error=str)
            _required(options, "node")
            return visit.run().settle(**options)
    message = f"A run can't {verb!r:.40}. Use cancel, pause, resume, retry, approve, reject, signal, send or settle."
    raise HeadraceError("page_not_found", message)


def _signal(visit: Visit, name: str, value: object) -> str:
    def command(*words: str) -> str:
        return shlex.join(["headrace", *words])

    name = checks.label("name", name, "invalid_signal")
    look = Answering(visit.connection, visit.run().id, Author(visit.user.by or ""), command)
    return look.too_late(name, lambda _: value) or look.send(look.question(name) or name, value)


def _steer_all(visit: Visit) -> object:
    """An empty body would choose every run, so that must be asked for with `all`."""
    if (verb := visit.request.path_params["verb"]) not in ("cancel", "pause", "resume", "retry"):
        raise HeadraceError("page_not_found", f"Runs can't {verb!r:.40} together. Use cancel, pause, resume or retry.")
    options = visit.options(all=bool, **dict.fromkeys(NAMES, str), **({"replan": bool} if verb == "retry" else {}))
    everything, replan = options.pop("all", False), options.pop("replan", False)
    if not (everything or options):
        raise invalid(f"The body chooses no runs. Give one of {', '.join(NAMES)}, or else `all`: true.")
    options |= {name: _time(options[name], name) for name in ("since", "until") if name in options}
    flow, state, tag, tenant = (options.pop(name, None) for name in ("flow", "state", "tag", "tenant"))
    search = bulk.search_to_steer(flow, state, tag, tenant, cast(bulk.Filters, options))
    verdicts = bulk.steer_matching(visit.connection, verb, search, replan, Author(visit.user.by or ""))
    stopped_early = {"stopped_early": verdicts.stopped_early} if verdicts.stopped_early else {}
    return {"verdicts": {id: str(verdict) for id, verdict in verdicts.items()}, **stopped_early}


def _queue(visit: Visit) -> str:
    return str(_required(visit.options(queue=str), "queue"))


def _start(visit: Visit) -> object:
    """With an idempotency key this is `client.ensure`, so a caller that got no answer can safely ask again."""
    options = visit.options(flow=str, arguments=dict, idempotency_key=str, at=str, **_START_OPTIONS)
    key, (client, name, arguments) = _once_by(visit, options, "idempotency_key"), _starting(visit, options)
    run = client.start(name, **arguments) if key is None else client.ensure(key, name, **arguments)
    return {"id": run.id}


def _send(visit: Visit) -> object:
    """This is `client.send`."""
    options = visit.options(
        key=object, flow=str, name=str, value=object, id=str, arguments=dict, at=str, **_START_OPTIONS
    )
    key, name = _required(options, "key"), _required(options, "name")
    client, flow, arguments = _starting(visit, options)
    client = client.with_options(message_id=_once_by(visit, options, "id"))
    return {"id": client.send(key, flow, name, options.get("value"), **arguments).id}


def _once_by(visit: Visit, options: dict[str, Any], field: str) -> str | None:
    keys = {options.get(field), visit.request.headers.get("idempotency-key")} - {None}
    if len(keys) > 1:
        raise invalid(f"The body's `{field}` differs from the Idempotency-Key header. Give only one.")
    return keys.pop() if keys else None


def _starting(visit: Visit, options: dict[str, Any]) -> tuple[Client, str, dict[str, Any]]:
    """A client with the body's options, the flow's name, and its arguments."""
    name, given = _required(options, "flow"), options.get("arguments", {})
    chosen = {option: options[option] for option in _START_OPTIONS if option in options}
    client = visit.client.with_options(**chosen, at=_time(options["at"]) if "at" in options else None)
    app = visit.connection.app
    arguments = from_json(declared_flow(app, name) if app else client.starter.resolve(name), given)
    return client, name, arguments


def _schedules(visit: Visit) -> object:
    return visit.client.schedules.list(visit.number("limit", 1000, 1, 1000), visit.number("offset", 0))


def _schedule(visit: Visit) -> str:
    return str(_required(visit.options(name=str), "name"))


def _trigger(visit: Visit) -> object:
    return {"id": visit.client.schedules.trigger(_schedule(visit)).id}


def _backfill(visit: Visit) -> object:
    options = visit.options(name=str, start=str, end=str, repeat=bool, dry_run=bool)
    start, end = (_day_or_time(_required(options, field), field) for field in ("start", "end"))
    schedules, name, repeat = visit.client.schedules, _required(options, "name"), bool(options.get("repeat"))
    if options.get("dry_run"):
        return {"ticks": schedules.plan_backfill(name, start, end, repeat=repeat)}
    return {"ids": [run.id for run in schedules.backfill(name, start, end, repeat=repeat)]}


def _day_or_time(text: str, field: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        return _time(text, field)


def _time(text: str, field: str = "at") -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise invalid(f"`{field}` is {text!r:.80}. Give a time and offset, such as 2030-01-31T09:00:00Z.") from None


def _token(visit: Visit) -> str:
    try:
        _ = visit.connection
    except HeadraceError as error:
        raise unreachable(error) from None
    return str(visit.request.path_params["token"])


def _complete(visit: Visit) -> str:
    return visit.client.complete(_token(visit), visit.json(), name=visit.query("name") or None)


def _fail(visit: Visit) -> str:
    error = _required(visit.options(error=str), "error")
    return visit.client.fail(_token(visit), error, name=visit.query("name") or None)


def _health(visit: Visit) -> Response:
    try:
        down = sorted(shards_down(visit.connection.store))
    except HeadraceError as error:
        return data({"status": error.code}, 503)
    return data({"status": "degraded", "shards_down": down} if down else {"status": "ok"})


def _json(read: Callable[[Visit], object]) -> Callable[[Visit], Response]:
    def respond(visit: Visit) -> Response:
        response = data(read(visit))
        if visit.request.method == "GET" and (down := visit.left_out.numbers()):
            response.headers["Headrace-Shards-Down"] = ", ".join(map(str, down))
        return response

    return respond


def _verdict(act: Callable[[Visit], str]) -> Callable[[Visit], Response]:
    def respond(visit: Visit) -> Response:
        verdict = act(visit)
        facts: dict[str, object] = {"verdict": str(verdict)}
        if isinstance(verdict, Closed):
            run = visit.query("id") if "token" not in visit.request.path_params else read_token(_token(visit)).run
            facts["won"] = verdict.shown(MaskedRun.of(visit.connection, run).masker)
        elif isinstance(verdict, Late):
            facts["why"] = verdict.why
        return data(facts, {"queued": 202, "closed": 409}.get(verdict, 200))

    return respond


ROUTES = [
    ("GET", "/healthz", _health),
    ("GET", "/api/runs", _json(_runs)),
    ("GET", "/api/run", _json(queries.run_detail)),
    ("GET", "/api/run/nodes", _json(_nodes)),
    ("GET", "/api/run/node", _json(queries.node_detail)),
    ("GET", "/api/run/events", _json(lambda visit: visit.shown.events())),
    ("GET", "/api/run/failures", _json(lambda visit: visit.shown.events(failures=True))),
    ("GET", "/api/run/result", _json(_result)),
    ("POST", "/api/run/{verb}", _verdict(_steer)),
    ("POST", "/api/runs/{verb}", _json(_steer_all)),
    ("POST", "/api/queues/pause", _verdict(lambda visit: visit.client.pause_queue(_queue(visit)))),
    ("POST", "/api/queues/resume", _verdict(lambda visit: visit.client.resume_queue(_queue(visit)))),
    ("POST", "/api/start", _json(_start)),
    ("POST", "/api/send", _json(_send)),
    ("GET", "/api/inbox", _json(queries.inbox)),
    ("GET", "/api/workers", _json(lambda visit: fleet_status.processes(visit.connection))),
    ("GET", "/api/queues", _json(lambda visit: fleet_status.queues(visit.connection))),
    ("GET", "/api/schedules", _json(_schedules)),
    ("POST", "/api/schedules/trigger", _json(_trigger)),
    ("POST", "/api/schedules/backfill", _json(_backfill)),
    ("POST", "/api/schedules/pause", _verdict(lambda visit: visit.client.schedules.pause(_schedule(visit)))),
    ("POST", "/api/schedules/resume", _verdict(lambda visit: visit.client.schedules.resume(_schedule(visit)))),
    ("GET", "/api/cache", _json(lambda visit: queries.cache(visit).usage())),
    ("POST", "/api/cache/clear", _json(lambda v: {"cleared": queries.cache(v).clear(**v.options(action=str))})),
    ("POST", "/hooks/{token}", _verdict(_complete)),
    ("POST", "/hooks/{token}/fail", _verdict(_fail)),
]
