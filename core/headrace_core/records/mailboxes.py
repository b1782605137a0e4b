"""A run's mailbox, as fields of the run's record."""

from collections.abc import Mapping

from headrace_core import names
from headrace_core.errors import Failure
from headrace_core.messages import Message, Submission
from headrace_core.messages.keys import MessagePage
from headrace_core.packing import Packed, decoder
from headrace_core.records.runs import Header

MAILBOX = "m"
"""Holds the `MailboxState`. A run that was never sent a message has none."""
MESSAGE = "m:"
"""Followed by the serial number of an unread `Message`."""
IDS = "m#"
"""Followed by a number. It holds the digests of some of the ids that have been delivered, end to end."""
CONTENTS = "m="
"""Followed by the same number. It holds short digests of the messages of those ids, or of the latest of them."""


class MailboxState(Packed):
    accepted: int = 0
    """How many messages it has ever had, and so the serial number of the next."""
    read: int = 0
    """How many have been taken, and not given back."""
    ids: int = 0
    """How many ids it has ever remembered."""
    with_blobs: set[int] = set()  # noqa: RUF012  (msgspec copies an empty default)
    """The unread messages that refer to blobs, each under its `message_owner`."""
    keyed: bool = False
    """The run is one of a key's, under `client.send`."""
    successor: str = ""
    """The run that the unread messages go to, once that has been started."""
    pages: list[MessagePage] = []  # noqa: RUF012
    """The inherited messages that no receive has got near yet, oldest first."""
    untouched: int = 0
    """The messages with lower serial numbers were inherited. It becomes 0 once a receive has wanted any of them."""
    listened: bool = False
    """A receive has looked for a message while those were untouched."""
    next_start: Submission | None = None
    """The first `client.send` that came while the run was being stopped, or held. The successor starts like it."""
    held_until: float | None = None
    """The run has failed. Until then it keeps its key and gets no successor, for a retry."""
    hold_ended: bool = False
    """That time has passed since its latest failure, or a cancel has cut it short."""


unpack_mailbox = decoder(MailboxState, "A run's mailbox")
unpack_page = decoder(list[Message], "A page of a mailbox")
_unpack_message = decoder(Message, "A message in a mailbox")


def unread_in(fields: Mapping[str, bytes]) -> list[Message]:
    """Oldest first."""
    messages = [_unpack_message(data) for name, data in fields.items() if name.startswith(MESSAGE)]
    return sorted(messages, key=lambda message: message.serial)


def message_owner(run: str, serial: int) -> str:
    return f"{names.run_record(run)}/m{serial}"


def sender_owner(request: str) -> str:
    """Under this name a `Send` refers to its blobs, until a scheduler has dealt with it."""
    return f"send:{request}"


def refusal_of(header: Header | None) -> Failure | None:
    """Why the message of a start by `client.send` was refused, if it was."""
    why = header.failure if header and header.abandoned else None
    return why if why and why.code in ("invalid_message", "mailbox_full") else None
