"""Keeps in the project's database what the store couldn't take at a commit, and sends it once the store can."""
