"""Declarations, planned values, and the builder that turns a body into a graph."""
