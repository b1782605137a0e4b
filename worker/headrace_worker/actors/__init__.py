"""Dramatiq in a worker: its broker, its messages and its middleware."""
