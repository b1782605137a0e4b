"""`queues`, `workers` and `ui`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from headrace import fleet_status, queue_pauses
from headrace.cli.inputs.options import AsJson
from headrace.cli.output import elapsed, note, show_listing
from headrace.cli.target import Target
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import DEFAULT_QUEUE

UI_PORT = 8642
Port = Annotated[int, Option(min=1, max=65535, metavar="N", help="The dashboard's port.")]


def queues(*, target: Target, as_json: AsJson = False) -> None:
    """List the queues: their tasks, held and handed-back calls, workers and slots.

    \b
      headrace queues -A app.py
      headrace queues --app-name docs --url redis://localhost --json
    """
    with target.look() as client:
        found, paused = fleet_status.queues(client.connection), queue_pauses.described(client.connection)
        own_queues = fleet_status.own_queues(client.connection)
    rows = [_queue_row(each) for each in _worth_showing(found, own_queues)]
    headings = ("queue", "action", "tasks", "age", "held", "held for", "handed back", "workers", "slots", "pool")
    show_listing(found, as_json, headings, rows, "No task is queued, and no worker is up.")
    for queue, pause in paused.items():
        note(f"The queue {queue} is {pause}. `headrace resume --queue {queue}` lets it go on.")


def _queue_row(each: fleet_status.Backlog) -> tuple[object, ...]:
    waiting = each.depth, _age(each.age), each.held, _age(each.held_age), each.handed_back
    return each.queue, _served(each.action), *waiting, each.workers, each.slots, each.pool


def _worth_showing(backlogs: list[fleet_status.Backlog], own_queues: dict[str, str]) -> list[fleet_status.Backlog]:
    """A worker offers every action on each of its queues. Idle ones are shown only under the queue that they name.

    A queue that would then have no row keeps one for each pool, to show its workers.
    """

    def is_own(each: fleet_status.Backlog) -> bool:
        return each.action == names.ACTORS or own_queues.get(each.action, DEFAULT_QUEUE) == each.queue

    kept = [each for each in backlogs if each.has_work or is_own(each)]
    shown = {each.queue for each in kept}
    idle = {(each.queue, each.pool): replace(each, action="(any)") for each in backlogs if each.queue not in shown}
    return sorted([*kept, *idle.values()], key=lambda each: each.queue)


def _served(action: str) -> str:
    return "(actors)" if action == names.ACTORS else action


def _age(seconds: float | None) -> str | None:
    return None if seconds is None else elapsed(seconds)


def workers(*, target: Target, as_json: AsJson = False) -> None:
    """List the live schedulers and workers.

    \b
      headrace workers -A app.py
      headrace workers --app-name docs --url redis://localhost --json
    """
    with target.look() as client:
        found = fleet_status.processes(client.connection)
    rows = [
        (
            p.id,
            p.host,
            p.pid,
            p.version,
            p.claims if p.role == "worker" else None,
            "(draining)" if p.draining else ", ".join(p.queues),
        )
        for p in found
    ]
    headings = ("process", "host", "pid", "version", "claims", "queues")
    show_listing(found, as_json, headings, rows, "No scheduler or worker is up.")


def ui(
    *,
    target: Target,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs a token.")] = "127.0.0.1",
    port: Port = UI_PORT,
    token: Annotated[
        str | None, Option(envvar="HEADRACE_UI_TOKEN", metavar="SECRET", help="What visitors must give to get in.")
    ] = None,
    tokens: Annotated[
        str, Option(envvar="HEADRACE_UI_TOKENS", metavar="NAME=SECRET,...", help="A token for each person.")
    ] = "",
    read_only: Annotated[
        str, Option(envvar="HEADRACE_UI_READ_ONLY", metavar="NAME,...", help="Those who may look but not act.")
    ] = "",
    user_header: Annotated[
        str | None,
        Option(envvar="HEADRACE_UI_USER_HEADER", metavar="HEADER", help="Where a proxy names who it has signed in."),
    ] = None,
    trusted_proxies: Annotated[
        str, Option(envvar="HEADRACE_UI_TRUSTED_PROXIES", metavar="NETWORK,...", help="Who may send that header.")
    ] = "",
    prefix: Annotated[
        str, Option(envvar="HEADRACE_UI_PREFIX", metavar="PATH", help="The path under which a proxy serves it.")
    ] = "",
) -> None:
    """Serve the dashboard.

    On the embedded store, with -A, runs also go on for as long as it is up.

    \b
      headrace ui -A app.py
      HEADRACE_UI_TOKEN=... headrace ui --app-name docs --host 0.0.0.0
    """
    from headrace.ui import serve

    named = {name.strip(): secret.strip() for name, _, secret in (each.partition("=") for each in _listed(tokens))}
    if len(named) < len(_listed(tokens)):
        raise HeadraceError("invalid_access", "Two tokens have the same name. Give each person one of their own.")
    with target.serve() if target.servable else target.connect() as client:
        if target.servable:
            note("Serving the embedded store: its unfinished runs go on.")
        note(f"Starting the dashboard at http://{f'[{host}]' if ':' in host else host}:{port}")
        serve(
            client,
            host=host,
            port=port,
            token=token,
            prefix=prefix,
            tokens=named,
            read_only=_listed(read_only),
            user_header=user_header,
            trusted_proxies=_listed(trusted_proxies),
        )


def _listed(text: str) -> list[str]:
    return [each.strip() for each in text.split(",") if each.strip()]
