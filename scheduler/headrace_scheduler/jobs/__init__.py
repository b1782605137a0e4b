"""Carries out the machine's instructions: the user's functions, and moving blobs."""
