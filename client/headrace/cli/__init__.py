"""The `headrace` command. Its modules import what is slow only inside the commands that need it."""

import sys
from collections.abc import Sequence

import typer

from headrace.cli import services
from headrace.cli.output import complain
from headrace_core.errors import HeadraceError

cli = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (services.scheduler, services.worker):
    cli.command()(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        cli(arguments, prog_name="headrace")
    except HeadraceError as error:
        complain(str(error))
        sys.exit(2)
