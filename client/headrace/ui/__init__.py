"""The dashboard and its JSON API. It needs the `ui` extra."""

from headrace.ui.access.users import User
from headrace.ui.server import create_app, serve

__all__ = ["User", "create_app", "serve"]
