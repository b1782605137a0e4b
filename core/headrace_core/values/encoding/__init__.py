"""Turning values into bytes and back, with their exact types."""
