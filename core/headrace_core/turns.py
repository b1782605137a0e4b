"""How tenants take turns.

The id of a tenant's task or ticket begins with a digest of the tenant, so in any line that is sorted by id a tenant's
entries stand together, oldest first. Whoever serves the line goes round it: it takes as many entries as the tenant's
weight, and then skips to the next tenant. So nothing is stored for a tenant, and a turn costs one search.

Ids without a tenant begin with a zero byte, which makes them one more tenant. `turns.lua` follows the same rules.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

MAX_WEIGHT = 100
MARK = b"\x01"
"""The first byte of an id that has a tenant."""
PREFIX_BYTES = 9
_WEIGHT_AT = PREFIX_BYTES + 8
"""The weight follows the id's time, so that it has no say in the order."""


@lru_cache(1024)
def prefix(tenant: str) -> bytes:
    return MARK + blake2b(tenant.encode(), digest_size=PREFIX_BYTES - 1).digest()


def tenant_of(id: bytes) -> bytes:
    return id[:PREFIX_BYTES] if id[:1] == MARK else id[:1]


class Turn(NamedTuple):
    """How far the round of one priority has got."""

    position: bytes = b""
    """The first id at or after this is next. If there is none, a new round begins."""
    used: int = 0
    """How many entries the tenant at `position` has had in this turn."""

    def after(self, id: bytes) -> "Turn":
        """The turn once this entry has been served."""
        tenant = tenant_of(id)
        used = self.used + 1 if tenant == self.position else 1
        weight = id[_WEIGHT_AT] if id[:1] == MARK else 1
        return Turn(tenant, used) if used < weight else Turn(tenant + b"\xff")
