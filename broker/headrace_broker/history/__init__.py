"""Finished runs in an SQL database. See `docs/history.md`.

Only `archive` and the modules below it need the `history` extra, and `opening` imports them when they are first used.
"""
