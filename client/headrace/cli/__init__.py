"""The `headrace` command. Its modules import what is slow only inside the commands that need it."""

import functools
import gc
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from headrace.cli.commands import (
    cache,
    check,
    copy,
    dev,
    doctor,
    fleet,
    plan,
    run,
    schedules,
    send,
    services,
    status,
    steer,
    why,
)
from headrace.cli.exit_codes import exit_code
from headrace.cli.inputs.argv import arranged
from headrace.cli.inputs.options import spread
from headrace.cli.output import complain, escape_unprintable
from headrace.cli.target import Target
from headrace_core.errors import HeadraceError

_COMMANDS = (
    *(run.run, run.start, run.result, plan.plan),
    *(status.runs, status.status, why.why, status.events),
    *(send.send, steer.signal, steer.answer, steer.approve, steer.reject, steer.cancel),
    *(steer.pause, steer.resume, steer.retry, steer.settle),
    *(services.scheduler, services.worker, dev.dev, fleet.ui),
    *(fleet.queues, fleet.workers, schedules.schedules, doctor.doctor, check.check, cache.cache, copy.copy),
)

cli = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in _COMMANDS:
    cli.command()(spread(_command))


@cli.callback(invoke_without_command=True)
def _headrace(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Durable Python workflows on Redis.

    With no --url or HEADRACE_URL, commands use the embedded store in .headrace/.

    \b
      headrace run -A app.py article topic=plans
      headrace plan -A app.py article topic=plans
      headrace status -A app.py last
    """
    if version:
        from importlib import metadata

        print("headrace", metadata.version("headrace"))
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())
        raise typer.Exit(2)


@functools.cache
def _group() -> Any:
    return typer.main.get_command(cli)


def main(arguments: Sequence[str] | None = None, program: tuple[str, ...] = ("headrace",)) -> NoReturn:
    if arguments is None:  # We own the process, so keep the garbage collector from scanning the imported modules.
        gc.freeze()
        gc.set_threshold(10_000)  # A command goes on to import as much again, and little of that is garbage.
    Target.program = program
    escape_unprintable()
    group = _group()
    valued = {
        name: [flag for each in command.params if not getattr(each, "is_flag", True) for flag in each.opts]
        for name, command in group.commands.items()
    }
    words = arranged(sys.argv[1:] if arguments is None else arguments, valued)
    try:
        code = group(words, prog_name=" ".join(program), standalone_mode=False)
    except HeadraceError as error:
        complain(str(error))
        code = exit_code(error)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        complain(f"{error.format_message()}\nSee `{context.command_path if context else 'headrace'} --help`.")
        code = 2
    sys.exit(code or 0)
