"""Durable Python workflows on Redis."""
