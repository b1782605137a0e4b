"""Between a call and its batcher."""

from headrace_core.messages.base import ToCoordinator
from headrace_core.messages.submissions import BatchOrigin


class ToBatcher(ToCoordinator):
    prefix = "batch:"


class AddItems(ToBatcher, tag=72):
    batch: BatchOrigin
    """With any number of items."""
    size: int
    wait: float


class Withdraw(ToBatcher, tag=73):
    ticket: bytes


class BatchDue(ToBatcher, tag=74):
    """A batch may have waited long enough."""
