"""Starting a flow from a form, and running a finished one again."""

import secrets
from collections.abc import Mapping
from typing import Any

from starlette.responses import Response

from headrace.inputs import parsing
from headrace.starts.json_arguments import declared_flow, from_json
from headrace.ui import queries
from headrace.ui.forms.fields import Group
from headrace.ui.forms.form import Form
from headrace.ui.forms.schemas import Schema, field_for, title_of
from headrace.ui.pages.frame import Routes, page, posted
from headrace.ui.responses import redirect
from headrace.ui.visit import Visit, invalid
from headrace_broker.fleet import live_members
from headrace_core.errors import HeadraceError
from headrace_core.records import FlowAdvert
from headrace_core.values.wire import without_positional
from headrace_scheduler.adverts import flow_adverts


def _startable(visit: Visit) -> dict[str, FlowAdvert]:
    if app := visit.connection.app:
        return flow_adverts(app)
    adverts = live_members(visit.connection.store).values()
    return {name: flow for advert in adverts for name, flow in advert.flows.items()}


def _start(visit: Visit) -> Response:
    flows, name = _startable(visit), visit.query("flow")
    advert, posting = flows.get(name), visit.request.method == "POST"
    form = Form(_fields(advert), visit.form if posting else None) if advert else None
    if posting and not form:
        raise HeadraceError("unknown_flow", f"No live scheduler has a flow called {name!r:.80}. Start one that has.")
    if posting and form and advert and not form.reshape():
        try:
            return _started(visit, name, _arguments(form, advert.parameters), advert, **_options(visit))
        except HeadraceError as error:
            form.refused(error)
    attempt = visit.form.get("attempt") or secrets.token_hex(12)
    return page(visit, "start", form.error if form else None, flows=sorted(flows), form=form, attempt=attempt)


def _fields(advert: FlowAdvert) -> Group:
    members = {
        name: field_for(schema, name, title_of(name), f"value.{place}", name in advert.required)
        for place, (name, schema) in enumerate(advert.parameters.items())
    }
    return Group(name="value", label="Arguments", members=members)


def _arguments(form: Form, schemas: Mapping[str, Schema]) -> dict[str, Any]:
    arguments: dict[str, Any] = form.read()
    found = {name: parsing.problems(value, schemas[name], name) for name, value in arguments.items()}
    form.check((((name, *path), text) for name in found for path, text in found[name]), "invalid_payload")
    return arguments


def _options(visit: Visit) -> dict[str, Any]:
    tags = [tag.strip() for tag in visit.form.get("tags", "").split(",") if tag.strip()]
    return {"tags": tags, "approval": bool(visit.form.get("approval"))}


def _started(visit: Visit, name: str, given: dict[str, Any], advert: FlowAdvert, **options: Any) -> Response:
    """The form's `attempt` is the run's id, so sending it twice starts one run. A keyed flow uses its own key."""
    app = visit.connection.app
    arguments = from_json(declared_flow(app, name) if app else visit.client.starter.resolve(name), given)
    run_id = None if advert.keyed else visit.form.get("attempt") or None
    run = visit.client.with_options(run_id=run_id, **options).start(name, **arguments)
    return redirect(visit.url("/run", id=run.id))


def _again(visit: Visit) -> Response:
    """With the stored arguments, secrets too. A run that needed approval needs it again."""
    origin = visit.snapshot.origin
    if origin.actor_message:
        raise invalid(f"Run {origin.run} is a Dramatiq message, which only its actor's `send` can repeat.")
    if origin.workspace or queries.run_detail(visit).expired:
        why = "was given files" if origin.workspace else "has lost its arguments"
        raise invalid(f"Run {origin.run} {why}, so it can't be run again from here. Use `headrace start`.")
    arguments = without_positional(visit.connection.decode(origin.arguments))
    if origin.untyped and (app := visit.connection.app):
        arguments = from_json(declared_flow(app, origin.flow), arguments)
    tags = [tag for tag in origin.tags if not tag.startswith("schedule:")]
    client = visit.client.with_options(
        priority=origin.priority,
        tags=tags,
        approval=origin.approval,
        tenant=origin.tenant or None,
        weight=origin.weight,
        queue=origin.queue or None,
        deadline=origin.deadline,
    )
    run = client.start(origin.flow, **arguments)
    return redirect(visit.url("/run", id=run.id, verdict="duplicate" if run.id == origin.run else "accepted"))


ROUTES: Routes = [("GET", "/start", _start), ("POST", "/start", _start), *posted("/start/again", _again, "/run")]
