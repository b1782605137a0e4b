"""An outage as an app that was written for Dramatiq's Redis broker catches it."""

import redis

from headrace_core.errors import HeadraceError


class StoreUnavailable(HeadraceError, redis.ConnectionError):
    """The Redis broker lets redis-py's error through, so apps have handlers for that."""

    __repr__ = Exception.__repr__
