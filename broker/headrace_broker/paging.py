"""Reading indexes a page at a time, while their members come and go."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import itemgetter

from headrace_broker.store import Store

Page = list[tuple[str, float]]

_MOST_TIES = 100_000
_rank = itemgetter(1, 0)


def pages(
    store: Store,
    index: str,
    high: float,
    size: int,
    low: float = -math.inf,
    size_after: Callable[[Page], int] | None = None,
) -> Iterator[Page]:
    """The members with scores from `low` to `high`, lowest first. Each page is read only when it is asked for.

    Pages go by score, since positions shift. So each ends with all the members that have its last score.
    `size_after` gives the size of the page that follows one.
    """
    while page := store.scan(index, low, high, size):
        if len(page) < size:
            yield page
            return
        last = page[-1][1]
        yield (page := list(dict(page + store.scan(index, last, last, _MOST_TIES)).items()))
        low, size = math.nextafter(last, math.inf), size_after(page) if size_after else size


def descending(top: Callable[[float, int], Page], high: float, size: int) -> Iterator[tuple[str, float]]:
    """The members with scores up to `high`, highest first. `top(high, limit)` reads a page, as `Store.top` does.

    A page begins at the last score of the one before, and is longer by enough to get past the members that share it.
    """
    page = top(high, limit := size)
    yield from page
    while len(page) == limit:
        last = page[-1]
        limit = size + 2 * sum(score == last[1] for _, score in page)
        page = top(last[1], limit)
        yield from (entry for entry in page if _rank(entry) < _rank(last))


def highest(pages: Iterable[Page], limit: int) -> Page:
    """One page from several that each have their highest member first."""
    return list(islice(heapq.merge(*pages, key=_rank, reverse=True), limit))
