"""One attempt of a batch: its items go in as one list, and each comes out with a result or a failure of its own."""

from collections.abc import Callable
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.action import Action
from headrace_core.flow.declarations.batching import results_of
from headrace_core.messages import Failed, Task


class BatchAttempt:
    def __init__(self, action: Action[..., Any], task: Task, arguments: dict[str, Any]) -> None:
        """An item that doesn't fit its annotation fails by itself, and the function never sees it."""
        spec = action.usage.op.batch
        if not (spec and task.batch and spec.parameter in arguments):
            message = f"{action.name!r} was planned for another kind of action than this worker has. Replan the run."
            raise HeadraceError("invalid_payload", message)
        self._action = action.name
        self.items: list[Any] = []
        self._refusals: list[HeadraceError | None] = []
        """One for each item of the task."""
        for item in arguments[spec.parameter]:
            try:
                action.signature.check({spec.parameter: item})
            except HeadraceError as error:
                self._refusals.append(error)
            else:
                self._refusals.append(None)
                self.items.append(item)
        self.results: list[bytes | Failed] = []

    def take(
        self, returned: object, encode: Callable[[Any], bytes], failed: Callable[[BaseException, bool], Failed]
    ) -> None:
        """Fill `results`. `failed` is given an error, and whether that is the refusal of a result."""
        given = iter(results_of(self._action, returned, self._refusals.count(None)))
        for refusal in self._refusals:
            result = refusal or next(given)
            try:
                self.results.append(failed(result, False) if isinstance(result, BaseException) else encode(result))
            except Exception as error:
                self.results.append(failed(error, True))
