"""Sending to a Dramatiq actor from the command line."""

from collections.abc import Mapping, Sequence
from typing import Any

from headrace.app import App
from headrace.cli.inputs.arguments import split_pairs
from headrace.client import Client
from headrace.inputs.parsing import from_text
from headrace_core.errors import HeadraceError
from headrace_core.flow.signature import Signature


class ActorMessages:
    """Arguments stay JSON, as Dramatiq's do. An annotation only tells whether a word such as 007 is text."""

    def __init__(self, app: App, name: str) -> None:
        from headrace_worker.actors.arguments import function_of

        self._app = app
        self._actor = app.broker.actors[name]
        self._signature = Signature(name, function_of(self._actor), app.values)

    @staticmethod
    def of(app: App | None, name: str) -> "ActorMessages | None":
        is_actor = app and app.broker and name in app.broker.actors and not app.find(name)
        return ActorMessages(app, name) if app and is_actor else None

    def from_pairs(self, pairs: Sequence[str] | None) -> dict[str, Any]:
        checkers = self._signature.checkers
        return {
            name: from_text(text, checkers[name][0].schema() if name in checkers else None)
            for name, text in split_pairs(pairs)
        }

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Dramatiq would retry a message that doesn't fit for days."""
        self._signature.bind((), arguments)
        return dict(arguments)

    def send(self, client: Client, payloads: Sequence[Mapping[str, Any]], queue: str | None, delay: float) -> list[str]:
        """Gives the ids of the runs."""
        from headrace_worker.actors.delivery import RUN_ID

        self._app.destinations.use(client)
        messages = (self._actor.message(**each).copy(queue_name=queue or self._actor.queue_name) for each in payloads)
        milliseconds = round(delay * 1000) if delay > 0 else None
        return [self._app.broker.enqueue(each, delay=milliseconds).options[RUN_ID] for each in messages]


def unfit_option(option: str) -> HeadraceError:
    message = (
        f"A Dramatiq message takes --queue, --delay and --at, but not {option}. Start a flow that calls the actor."
    )
    return HeadraceError("invalid_usage", message)
