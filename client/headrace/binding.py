"""Whether a function takes the arguments of a stored call, for code that Headrace doesn't hold to its annotations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from headrace_core.lazy_annotations import signature_of


def refusal(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    follow_wrapped: bool,
    partly: bool = False,
) -> str:
    """Why the call would raise `TypeError`, if it would. It names only parameters. `partly` allows missing ones."""
    try:
        signature = signature_of(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):  # a builtin
        return ""
    try:
        signature.bind_partial(*args, **kwargs)  # First, so that a renamed parameter isn't reported as a missing one.
        if not partly:
            signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return ""
