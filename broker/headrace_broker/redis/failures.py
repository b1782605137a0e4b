"""What a server's errors mean: an outage that passes, or a refusal that sending the request again won't change."""

import re

import hiredis

from headrace_broker import refusals
from headrace_broker.gate import Gate
from headrace_broker.redis.sockets import LoginRefused
from headrace_core.errors import HeadraceError

_LOGIN = "it refused the user name or password. Put the right ones in the URL, as in redis://user:password@host"
_OUTAGES = (
    *("ASK", "BUSY", "CLUSTERDOWN", "DENIED", "LOADING", "MASTERDOWN", "MISCONF", "MOVED", "NOREPLICAS", "NOSCRIPT"),
    *("REDIRECT", "TRYAGAIN", "UNBLOCKED", "ERR max number of clients"),
)
"""How the errors begin that are about the server's state, and not about the request."""


class Unconfirmed(TimeoutError):
    """The server answers, but its disk or its replicas didn't confirm a write in time."""


def explain(error: Exception, text: str, address: str, prefix: str) -> HeadraceError:
    """`text` is the error's message, without any password."""
    if text.startswith("OOM"):
        return refusals.full(address, "Raise its maxmemory or its plan's size")
    if text.startswith("TOONEW"):
        return refusals.too_new(address, int(text.split()[1]))
    if text.startswith("SHUT "):
        return refusals.shut(address, Gate.parse(text.removeprefix("SHUT ")))
    if text.startswith("LACKS"):
        return refusals.unsupported(address, text.split()[1])
    # A wrong login or a missing right counts as an outage: once an operator has fixed it, the same request succeeds.
    if isinstance(error, LoginRefused) or text.startswith("NOAUTH"):
        text = _LOGIN
    elif text.startswith("NOPERM") or "ACL" in text or "user executing the script" in text:
        keys = re.sub(r":\d+\}:$", "[:}]", prefix)  # The tag of each of an app's shards ends in a number.
        rule = f"~{keys}* &{keys}* +@all -@dangerous +info +config|get"
        text = (
            f"the user lacks ACL rights ({text}). Give it these, in your provider's console or with ACL SETUSER: {rule}"
        )
    elif text.startswith("READONLY"):
        text = "it is a read-only replica. Connect to the primary, or use redis+sentinel://"
    elif text.startswith("NOREPLICAS"):
        text = "a primary has fewer working replicas than its min-replicas-to-write, so it refuses writes. Restore one"
    elif text.startswith("CLUSTERDOWN"):
        text += ". With cluster-require-full-coverage no, a cluster serves its other slots while a primary is down"
    elif not isinstance(error, hiredis.ReplyError | Unconfirmed):
        text = f"{text.rstrip('.')}. Check that Redis is running there"
    elif isinstance(error, hiredis.ReplyError) and not text.startswith(_OUTAGES):
        return refusals.refused(address, text)
    return refusals.unavailable(address, text)
