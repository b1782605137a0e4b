"""Drawings of a plan. `sketch` decides what to show; the other modules render it."""
