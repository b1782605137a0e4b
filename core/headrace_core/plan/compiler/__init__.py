"""Turns drafts into keyed nodes, and orders the nodes that touch the same files."""
