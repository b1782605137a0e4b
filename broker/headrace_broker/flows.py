"""The flows that a store has had runs of, whether or not any code still declares them."""

import math

from headrace_broker.store import Store
from headrace_core import names

MOST_FLOWS = 100_000


def stored_flows(store: Store, most: int = MOST_FLOWS) -> list[str]:
    return [flow for flow, _ in store.scan(names.FLOWS, -math.inf, math.inf, most)]
