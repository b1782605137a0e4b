"""Sign-ins. They are kept in the store, so that every dashboard process honours one, and sees it end."""

import hmac
import math
import secrets
from collections.abc import Mapping
from hashlib import sha256

from headrace_broker.batch import Batch
from headrace_broker.store import Store

LIFETIME_SECONDS = 12 * 3600
_MOST = 10_000
_PROOFS = "ui:sign-ins"
"""A record with a field for each sign-in, named by its cookie's digest: reading the store gives no way in."""
_EXPIRIES = "ui:sign-in-expiries"
"""An index of those fields, by when they expire."""


def begin(store: Store, token: str) -> str:
    """Gives the cookie's value. Sign-ins that have expired are dropped here, and the oldest if there are too many."""
    cookie, now = secrets.token_urlsafe(32), store.now()
    surplus = store.count([_EXPIRIES])[0] - _MOST + 1
    oldest = store.scan(_EXPIRIES, -math.inf, math.inf, 100)
    batch = _dropping([field for place, (field, expiry) in enumerate(oldest) if expiry <= now or place < surplus])
    expiry = int(now + LIFETIME_SECONDS)
    batch.puts[_PROOFS][_field(cookie)] = b"%d %s" % (expiry, _proof(token, cookie))
    batch.scores[_EXPIRIES][_field(cookie)] = expiry
    store.write(batch)
    return cookie


def holder(store: Store, cookie: str, tokens: Mapping[str, str]) -> str | None:
    """The name of the token that was signed in with. Changing or removing a token ends its sign-ins."""
    (stored,) = store.pick(_PROOFS, [_field(cookie)])
    expiry, _, proof = (stored or b"0").partition(b" ")
    if int(expiry) <= store.now():
        return None
    return next((name for name, token in tokens.items() if hmac.compare_digest(_proof(token, cookie), proof)), None)


def end(store: Store, cookie: str) -> None:
    store.write(_dropping([_field(cookie)]), confirm=True)


def _dropping(fields: list[str]) -> Batch:
    batch = Batch()
    for field in fields:
        batch.puts[_PROOFS][field] = batch.scores[_EXPIRIES][field] = None
    return batch


def _field(cookie: str) -> str:
    return sha256(cookie.encode()).hexdigest()


def _proof(token: str, cookie: str) -> bytes:
    return hmac.new(token.encode(), cookie.encode(), "sha256").hexdigest().encode()
