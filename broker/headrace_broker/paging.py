"""Reading an index a page at a time, while its members come and go."""

import math
from collections.abc import Iterator

from headrace_broker.store import Store

Page = list[tuple[str, float]]

_MOST_TIES = 100_000


def pages(store: Store, index: str, high: float, size: int) -> Iterator[Page]:
    """The members with scores up to `high`, lowest first. Each page is read only when it is asked for.

    Pages go by score, since positions shift. So each ends with all the members that have its last score.
    """
    low = -math.inf
    while page := store.scan(index, low, high, size):
        if len(page) < size:
            yield page
            return
        last = page[-1][1]
        yield list(dict(page + store.scan(index, last, last, _MOST_TIES)).items())
        low = math.nextafter(last, math.inf)
