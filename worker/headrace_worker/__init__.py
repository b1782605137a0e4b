"""Executes actions, and supervises service processes."""
