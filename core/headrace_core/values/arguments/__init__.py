"""Deciding whether two calls have the same arguments, with or without the app's code."""
