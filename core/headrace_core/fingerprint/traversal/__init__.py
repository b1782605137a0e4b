"""The graph of what a function depends on, the walk that builds it, and the watch that notices changes."""
