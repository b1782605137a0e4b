"""The dashboard and its JSON API. It needs the `ui` extra."""

from headrace.ui.server import create_app, serve

__all__ = ["create_app", "serve"]
