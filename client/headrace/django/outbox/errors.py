"""How the outbox words a database's errors."""


def first_line(error: Exception) -> str:
    """The rest of a database's message may quote a row."""
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
