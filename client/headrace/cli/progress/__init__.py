"""Showing a run on the command line, once or as it goes."""
