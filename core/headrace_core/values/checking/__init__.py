"""Checking values against annotations, and reading JSON into the types that they name."""
