"""The store: one narrow protocol, on Redis and on SQLite."""
