"""`cache`: shows what the result cache holds, and clears it."""

from typing import Annotated, Literal

from typer import Argument, Option

from headrace.cli.inputs.options import AsJson
from headrace.cli.output import note, show, show_json, show_listing
from headrace.cli.target import Target
from headrace.starts.json_arguments import unknown
from headrace.units import counted
from headrace_broker.cache import ResultCache
from headrace_core.errors import HeadraceError
from headrace_core.plan.text import some


def cache(
    what: Annotated[Literal["show", "clear"], Argument(help="What to do.")] = "show",
    *,
    target: Target,
    action: Annotated[str | None, Option(metavar="NAME", help="Only this action's results.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the cached results by action, or clear them.

    Sizes are rounded up. Clearing never harms a run.

    \b
      headrace cache -A app.py
      headrace cache clear -A app.py --action draft
    """
    from rich.filesize import decimal

    with target.look() as client:
        results = ResultCache(client.connection.store)
        if action is not None and action not in (cached := list(results.usage())):
            if target.app and action not in target.app.actions:
                known = sorted({*target.app.actions, *cached})
                raise HeadraceError("invalid_usage", unknown(target.app, "action", action, known).message)
            if cached:
                note(f"No result of {action!r} is cached. Actions that have some: {some(cached, 20)}.")
        if what == "clear":
            cleared = results.clear(action)
            show_json({"cleared": cleared}) if as_json else show(f"Cleared {counted(cleared, 'result')}.")
            return
        usage = {name: used for name, used in results.usage().items() if action in (None, name)}
    records = [{"action": name, "entries": used.entries, "bytes": used.bytes} for name, used in usage.items()]
    rows = [(name, used.entries, decimal(used.bytes)) for name, used in usage.items()]
    show_listing(records, as_json, ("action", "entries", "size"), rows, "Nothing is cached.")
