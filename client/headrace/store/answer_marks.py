"""The fields of a run's record that say which questions have an answer in the inbox, which no scheduler has read.

Only clients write and read them. Each stands for one token, so it means nothing once its question has closed, or has
refused an answer, or is asked anew.
"""

from hashlib import sha256

ANSWERED = "a:"


def mark_of(token: str) -> str:
    """A token is a secret, so the name doesn't show it."""
    return ANSWERED + sha256(token.encode()).hexdigest()[:16]
