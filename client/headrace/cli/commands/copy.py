"""`copy`: moves a stopped app to another store."""

from contextlib import closing
from typing import Annotated

from typer import Option

from headrace.cli.findings.store import several_nodes_advice
from headrace.cli.inputs.options import AllowVolatile, AsJson
from headrace.cli.output import note, show, show_json, table
from headrace.cli.target import Target
from headrace_broker.opening import url_with_several_nodes
from headrace_core.errors import HeadraceError


def copy(
    *,
    target: Target,
    to: Annotated[str, Option(metavar="URL", envvar="HEADRACE_COPY_TO", help="The store to move the app to.")],
    cancel: Annotated[bool, Option("--cancel", help="Undo a copy that was cut short.")] = False,
    allow_volatile: AllowVolatile = False,
    as_json: AsJson = False,
) -> None:
    """Move a stopped app to an empty store, and close its old one for good.

    Unfinished runs and their tokens go on in the new store. If the copy is cut short, run it again.

    \b
      headrace copy -A app.py --to redis://localhost:6379
      headrace copy --app-name shop --url redis://old:6379 --to redis://cluster:7000
    """
    from headrace_broker.copying.move import Move

    app = target.name
    if target.absent:
        raise HeadraceError("copy_refused", f"There is no store at {target.address}. Give the source as --url.")
    with closing(Move(app, target.address, to, note)) as move:
        source = move.source.address
        if cancel:
            move.cancel()
            show_json({"app": app, "store": source}) if as_json else show(f"The app {app!r} is open at {source}.")
            return
        counts = move.run(target.app.actions.values() if target.app else (), allow_volatile)
        address = move.target_address
    several = url_with_several_nodes(to)
    if as_json:
        show_json({"app": app, "store": address, "closed": source, "copied": counts, "suggested_url": several})
        return
    if counts:
        show(table((), [(kind.replace("_", " "), f"{count:,}") for kind, count in counts.items()]))
    show(f"The app {app!r} has moved to {address}, and {source} is closed. Start its services with the new URL.")
    if several:
        show(several_nodes_advice(several))
