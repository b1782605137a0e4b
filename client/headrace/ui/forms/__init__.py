"""Forms that are made from JSON Schemas."""
