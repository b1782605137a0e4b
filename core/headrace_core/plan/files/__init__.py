"""File declarations: how paths are spelled, what a declaration covers, and when two overlap."""
