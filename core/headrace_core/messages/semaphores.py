"""Between a call and the semaphore of its limit or memo lock."""

from headrace_core.messages.base import AboutTask, ToCoordinator

MOST_AHEAD = 512
"""How many of a limit's waiters may be invited at once, and how many invited tasks a worker's pool keeps."""


class Granted(AboutTask, tag=16):
    """A semaphore's answer to the ticket in `task`. If it isn't `held`, the awaited result is in the cache now."""

    held: bool = True


class InLine(AboutTask, tag=24):
    """A semaphore is full, so the ticket in `task` must wait its turn."""


class Invited(AboutTask, tag=26):
    """The ticket in `task` should soon be let in, so its irreversible call may queue its task ahead."""


class ToSemaphore(ToCoordinator):
    prefix = "gate:"  # Part of the stored format. A store's gate is unrelated.


class Acquire(ToSemaphore, tag=19):
    ticket: bytes
    capacity: int
    cooldown: float = 0
    """How long a place stays taken after its release. This is what makes a rate."""
    priority: int = 0
    subqueue: str = ""
    """Where the call's task will go. While the call waits, it is counted there as held."""


class Release(ToSemaphore, tag=20):
    ticket: bytes
    published: bool = False
    """A memo lock's result is now in the cache, so all waiters may look again."""
    used: float | None = None
    """If its attempt had to wait for an intent: the seconds for which it needed its place, without that wait."""


class CountHeld(ToSemaphore, tag=29):
    """Says where to count a waiter: it has got a task or lost it, or its `Acquire` is of format 1 and didn't say."""

    ticket: bytes
    subqueue: str


class Refill(ToSemaphore, tag=21):
    """There may be room: a place has cooled down, or a scheduler with other bounds has taken over."""
