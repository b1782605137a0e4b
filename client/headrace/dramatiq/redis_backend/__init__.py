"""Quicker reads and writes for Dramatiq's result backend on Redis. Its keys and values stay as they are."""
