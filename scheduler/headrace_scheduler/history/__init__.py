"""A scheduler's work for a history database. Only `leaving` runs on the stepping thread, and it needs no SQL."""
