"""A fingerprint in the form that processes advertise and the store keeps."""

from headrace_core.packing import Packed


class Code(Packed):
    """The identity of a cached action in one process."""

    fingerprint: str
    """Empty if the process can't fingerprint its code, so that the cache must be bypassed."""
    parts: dict[str, str]
    reason: str = ""
    """Why the fingerprint is empty."""
