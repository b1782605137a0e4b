"""The dashboard and its JSON API. It needs the `ui` extra."""

from headrace_core.errors import HeadraceError

try:
    from headrace.ui.access.users import User
    from headrace.ui.server import create_app, serve
except ModuleNotFoundError as error:
    message = f"The dashboard needs {error.name}. Install Headrace with its `ui` extra."
    raise HeadraceError("missing_extra", message) from None

__all__ = ["User", "create_app", "serve"]
