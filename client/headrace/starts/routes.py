"""The routes that the schedulers offer for direct runs, as this client last saw them."""

from time import monotonic, sleep

from headrace.store.connection import Connection
from headrace_broker import direct
from headrace_broker.batch import Creation
from headrace_broker.intake import creation
from headrace_core.flow.declarations.action import Action
from headrace_core.messages import LONG_STREAK, Submission

_KEEP_SECONDS = 5.0
"""A route that is out of date does no harm: the store then passes the start to a scheduler."""
_FIRST_LOOK_SECONDS = 0.05
_LAST_LOOK_SECONDS = 2.0
"""A route that isn't there is looked for less and less often, down to this."""
_IN_ORDER_SECONDS = 1.0
"""After a start that needs a scheduler, the next ones of its flow go that way too, so as not to overtake it."""
_HEAD_START_SECONDS = 0.02
"""The pause between the last of those and the first direct start. It is longer than a scheduler lingers."""


class KnownRoutes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._known: dict[tuple[str, str], tuple[direct.Launcher | None, float, float]] = {}
        """By flow and queue: the launcher, when to look again, and the pause after that look if it finds no route."""

    def creation(self, start: Submission) -> Creation:
        """What stores a start that has its `order`, as a direct run if it can be one. It may read the store."""
        new = creation(start)
        if direct.is_plain_start(start):
            launcher, until, _ = self._known.get((start.flow, start.queue), (None, 0, 0))
            if monotonic() >= until:
                launcher = self._look(start)
            if launcher:
                new.launch = launch = launcher.launch(start)
                if start.streak >= LONG_STREAK:
                    self._connection.hurry.subqueues.add(launch.subqueue)
        elif not (start.delay or start.at):
            self._known[start.flow, start.queue] = None, monotonic() + _IN_ORDER_SECONDS, _FIRST_LOOK_SECONDS
        return new

    def _look(self, start: Submission) -> direct.Launcher | None:
        key = start.flow, start.queue
        had, until, pause = self._known.get(key, (None, 0, _FIRST_LOOK_SECONDS))
        if not (field := self._field(start)):
            self._known[key] = None, monotonic() + _KEEP_SECONDS, pause
        elif route := direct.read_route(self._connection.store, field):
            if not had and until:
                sleep(max(until + _HEAD_START_SECONDS - monotonic(), 0))
            self._known[key] = direct.Launcher(route, start), monotonic() + _KEEP_SECONDS, _FIRST_LOOK_SECONDS
        else:
            self._known[key] = None, monotonic() + pause, min(2 * pause, _LAST_LOOK_SECONDS)
        return self._known[key][0]

    def _field(self, start: Submission) -> str:
        """Empty if this process's own code shows that asking would be in vain."""
        app = self._connection.app
        if app is None or app.history:
            return ""
        if start.actor_message:
            return direct.actors_route_field(start.queue)
        action = app.find(start.flow)
        return direct.route_field(start.flow) if isinstance(action, Action) and direct.is_plain_action(action) else ""
