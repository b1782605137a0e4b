"""`manage.py headrace`: the whole command line, for the project's app and store."""

import os
import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Any, NoReturn

from django.core.management.base import BaseCommand, CommandError
from django.db import connections

from headrace.cli import main
from headrace.cli.commands.dev import local_port
from headrace.django.project import app, is_testing


class Command(BaseCommand):
    help = "Run a Headrace command, such as worker, scheduler, dev or status. Give none to list them."
    requires_system_checks = ()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        """Django has acted on its own two options by now. All the others are Headrace's, `--help` too."""
        own = ArgumentParser(add_help=False, allow_abbrev=False)
        own.add_argument("--settings")
        own.add_argument("--pythonpath")
        _close_connections()
        _run(own.parse_known_args(argv[2:])[1], ("python", argv[0], "headrace"))

    def handle(self, *words: str, **options: Any) -> None:
        """For `call_command`, whose caller goes on afterwards."""
        try:
            with redirect_stdout(options.get("stdout", sys.stdout)), redirect_stderr(options.get("stderr", sys.stderr)):
                _run(list(words), ("python", "manage.py", "headrace"))
        except SystemExit as ending:
            if isinstance(ending.code, int) and ending.code:
                raise CommandError(f"headrace exited with {ending.code}.", returncode=ending.code) from None


def _run(words: list[str], program: tuple[str, ...]) -> NoReturn:
    defaults = {"HEADRACE_APP": "headrace.django", "HEADRACE_URL": app.configured_url}
    if "dev" in words:  # It starts new interpreters, which must find the project as manage.py has.
        defaults["PYTHONPATH"] = os.pathsep.join(sys.path)
    before = {name: os.environ.get(name) for name in defaults}
    if not is_testing():
        defaults["HEADRACE_URL"] = before["HEADRACE_URL"] or defaults["HEADRACE_URL"]
    elif words and not any(word.startswith(("--url", "--help")) for word in words):
        defaults["HEADRACE_URL"] = app._store_url(None)
    if words[:1] == ["dev"] and not any(word.startswith(("--redis-port", "--url")) for word in words):
        url = defaults["HEADRACE_URL"]  # The site starts its jobs there, so that is where the services must look.
        words = [*words, "--url", url] if url and local_port(url) else words
    _set_variables(defaults)
    try:
        main(words, program)
    finally:
        _set_variables(before)


def _set_variables(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _close_connections() -> None:
    """The services fork, and their processes must not share a socket that the project opened as it loaded."""
    for connection in connections.all(initialized_only=True):
        connection.close()
        if close_pool := getattr(connection, "close_pool", None):
            close_pool()
