"""The tasks that a worker has claimed, and what it tells the store about them."""
