"""Which app and which store a command is about, and the ways to reach them."""

import getpass
import logging
import os
import shlex
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar

from typer import Option

from headrace.app import EMBEDDED_URL, App, connect
from headrace.cli.embedded import finishing_attempts
from headrace.cli.inputs.app_loader import load_app
from headrace.cli.inputs.options import AppName, OptionalAppPath, Url
from headrace.cli.output import note, stdout_reserved
from headrace.client import Client
from headrace.runs.listing import flow_names, last_started
from headrace.starts.json_arguments import unknown
from headrace.starts.options import Options
from headrace_broker.opening import refuse_older_fleet
from headrace_broker.shards.store import LeftOut
from headrace_core.errors import HeadraceError
from headrace_core.messages import Author
from headrace_core.values.display.masking import without_credentials

_SQLITE = "sqlite:///"
_NEED_CODE = ("scheduler", "worker", "dev", "check")


@dataclass(frozen=True)
class Target:
    app_path: OptionalAppPath = None
    app_name: AppName = None
    url: Url = None
    program: ClassVar[tuple[str, ...]] = ("headrace",)
    """How the user ran this command line."""

    @cached_property
    def app(self) -> App | None:
        if not self.app_path:
            return None
        with stdout_reserved():
            app = load_app(self.app_path)
        if self.app_name not in (None, app.name):
            message = f"{self.app_path} holds the app {app.name!r}, not {self.app_name!r}. Give -A or --app-name."
            raise HeadraceError("invalid_app", message)
        return app

    @property
    def code(self) -> App:
        if self.app is None:
            raise HeadraceError("invalid_app", "This needs the app's code. Add -A app.py, or set HEADRACE_APP.")
        return self.app

    @property
    def name(self) -> str:
        if name := self.app.name if self.app else self.app_name:
            return name
        message = "No app was named. Add -A app.py (or set HEADRACE_APP), or --app-name NAME without its code."
        raise HeadraceError("invalid_app", message)

    @property
    def address(self) -> str:
        return self.url or (self.app and self.app.configured_url) or EMBEDDED_URL

    @property
    def embedded(self) -> bool:
        return self.address.lower().startswith(_SQLITE)

    @property
    def servable(self) -> bool:
        """Whether this process must run the scheduler and the worker itself."""
        return self.embedded and self.app is not None

    @property
    def absent(self) -> bool:
        return self.embedded and not os.path.exists(self.address[len(_SQLITE) :])

    def connect(self) -> Client:
        return self._signing(self._client(self.address))

    def look(self, *, warns: bool = True) -> Client:
        """An embedded store that doesn't exist yet reads as an empty one, and isn't created.

        If the client has gone without some of a cluster's shards, and `warns`, it says so when it is closed.
        """
        client = self._client(f"{_SQLITE}:memory:" if self.absent else self.address)
        if warns:
            client.connection.resources.callback(_warn_of, LeftOut(client.connection.store))
        return self._signing(client)

    @contextmanager
    def serve(self, threads: int = 8) -> Iterator[Client]:
        """A client whose runs move: by the fleet, or by this process."""
        if not self.embedded:
            with self.connect() as client:
                yield client
            return
        app = self.code
        with _backstage(), app.serve(self.address, threads=threads) as client, finishing_attempts(client.connection):
            yield self._signing(client)

    @contextmanager
    def steer(self) -> Iterator[Client]:
        """A client whose requests get a verdict. An embedded store has a scheduler meanwhile, but no worker."""
        with self.look() as client, ExitStack() as stack:
            if self.servable:
                from headrace_scheduler.sharded import scheduler_for

                stack.enter_context(_backstage())
                scheduler = scheduler_for(self.code, client.connection.store)
                thread = threading.Thread(target=scheduler.run, name="headrace-scheduler", daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(scheduler.stop)
                scheduler.ready.wait(5)
            yield client

    def warn_of_other_code(self, client: Client, *flows: str) -> set[str]:
        """Say so if the schedulers or workers seem not to have been restarted since the app was edited.

        Gives the names of the actions that differ from a worker's.
        """
        if self.embedded or not self.app:
            return set()
        if self.app.flows.keys().isdisjoint(flows) and not any(action.cache for action in self.app.actions.values()):
            return set()
        from headrace.fleet_code import differences, restart_advice
        from headrace_broker.fleet import live_members, still_renewing

        # An outage is for the command itself to wait out or report. A fingerprint may import modules, which may print.
        with suppress(HeadraceError), stdout_reserved():
            store = client.connection.store
            found = differences(self.app, store, still_renewing(store, live_members(store)), flows)
            for advice in restart_advice(found):
                note(advice)
                self._restart_advice.append(advice)
            return set(found["worker"])
        return set()

    def repeat_warning_of_other_code(self) -> None:
        """For the end of a wait, by when the warning may have scrolled away."""
        for advice in self._restart_advice:
            note(advice)

    @cached_property
    def _restart_advice(self) -> list[str]:
        return []

    def command(self, name: str, *words: str) -> str:
        """A command about the same app and store, to paste into a shell. It never holds a password.

        If it needs the app's code, and only the app's name is known, APP stands for the code.
        """
        serves = (name == "result" or "--wait" in words) and self.embedded
        needs_code = name in _NEED_CODE or serves or "--drifting" in words
        flags = []
        for flag, value, variable in (
            ("-A", self.app_path or ("APP" if needs_code else None), "HEADRACE_APP"),
            ("--app-name", None if needs_code else self.app_name, "HEADRACE_APP_NAME"),
            ("--url", self.url, "HEADRACE_URL"),
        ):
            if value and value != os.environ.get(variable):
                flags += [flag, value if without_credentials(value) == value else "URL"]
        return shlex.join([*self.program, name, *flags, *words])

    def serving_hint(self, run: str) -> str:
        return f"Embedded runs move only while their store is served: {self.command('result', run)}"

    @property
    def author(self) -> Author:
        return Author(system_user())

    def _signing(self, client: Client) -> Client:
        return client.with_options(by=self.author.by, note=self.author.note)

    def _client(self, url: str) -> Client:
        refuse_older_fleet(url, self.name)
        if self.app:
            return self.app.connect(url)
        return connect(url, app=self.name)


@dataclass(frozen=True)
class NotedTarget(Target):
    """For the commands that a run records among its events."""

    note: Annotated[str | None, Option(metavar="TEXT", help="Why, for the run's events.")] = None

    @property
    def author(self) -> Author:
        return Author(system_user(), Options().updated({"note": self.note}).note or "")


def _warn_of(left_out: LeftOut) -> None:
    if warning := left_out.warning():
        note(warning)


def system_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run as a user that has no name.
        return f"uid {os.getuid()}"


def run_id(client: Client, given: str) -> str:
    """The id of a run that exists. "last" is the latest started that is no child, unless a run has that very id."""
    try:
        return client.get(given).id
    except HeadraceError as error:
        if error.code == "run_not_found" and given == "last" and (last := last_started(client.connection)):
            return last
        raise


def check_flow(client: Client, name: str | None) -> None:
    """Refuse a misspelt --flow, which would silently match nothing. Without the app's code it may be a new flow."""
    app = client.connection.app
    if name and app and not app.find(name) and name not in (known := flow_names(client.connection)):
        if client.runs(tag=name, limit=1):  # as the path of a task of django.tasks is
            raise HeadraceError("unknown_flow", f"{name!r} is a tag, and not a flow or an action. Give it with --tag.")
        raise unknown(app, "flow or action", name, known)


@contextmanager
def _backstage() -> Iterator[None]:
    """While services run in this process, keep their output off stdout, and their warnings out unless logs are on."""
    log = logging.getLogger("headrace")
    level = log.level
    log.setLevel(level if log.hasHandlers() else logging.ERROR)
    try:
        with stdout_reserved():
            yield
    finally:
        log.setLevel(level)
