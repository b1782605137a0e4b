"""What a store must not be left with once its runs have finished."""

import math

from headrace_broker.shards.packets import oldest_packet
from headrace_broker.shards.store import shards_of
from headrace_core import names
from headrace_core.messages import FINISHED
from headrace_core.records import HEADER, NODE, SETTLED, unpack_header, unpack_node
from headrace_core.records.fans import fan_fields
from headrace_scheduler.machine.coordinator import COORDINATORS
from headrace_scheduler.machine.keys.key import KeyState
from tests.support.waiting import eventually

UNFINISHED = ("running", "waiting")


def indexed(store, index):
    return [member for member, _ in store.scan(index, -math.inf, math.inf, 1_000_000)]


def run_ids(store, states=(*UNFINISHED, *FINISHED)):
    indexes = [names.runs_index(flow, state) for flow in indexed(store, names.FLOWS) for state in states]
    used = [index for index, count in zip(indexes, store.count(indexes), strict=True) if count]
    return [names.run_of(record) for index in used for record in indexed(store, index)]


def coordinator_records(store, kind):
    """The protocol has no way to list records, so this looks into each kind of store."""
    if len(shards := shards_of(store)) > 1:
        return [record for shard in shards for record in coordinator_records(shard, kind)]
    if hasattr(store, "tables"):
        with store.tables.transaction("read") as sql:
            query = f"SELECT DISTINCT record FROM $fields WHERE record LIKE '{kind}%'"
            return [record for (record,) in sql.rows(query)]
    prefix = store._server.prefix + "r:"
    return [key.decode().removeprefix(prefix) for key in store._server.call("KEYS", f"{prefix}{kind}*")]


def free_keys(store):
    """The keys that only remember their last run, until the app's retention has passed."""
    records = coordinator_records(store, KeyState.prefix)
    loaded = zip(records, store.load(records) if records else (), strict=True)
    seats = {record: KeyState(record, fields).seats for record, fields in loaded}
    listed = set(indexed(store, names.USED_KEYS))
    return {record for record, each in seats.items() if record in listed and not (each.holder or each.waiter)}


def strays(store):
    """Describes each unfinished run or node, and each task, claim, coordinator and timer."""
    found = [f"unfinished run {run}" for run in run_ids(store, UNFINISHED)]
    found += [f"task in {subqueue}" for subqueue in store.subqueues()]
    found += [f"claim of {member.id}" for member in store.members() if store.claims(member.id)]
    free = free_keys(store)
    found += [record for prefix in COORDINATORS for record in coordinator_records(store, prefix) if record not in free]
    timers = [*map(names.timers, names.PARTITIONS)]
    used = [index for index, count in zip(timers, store.count(timers), strict=True) if count]
    found += [f"entry in {index}" for index in used if set(indexed(store, index)) - free]
    indexes = [names.ATTENTION]
    indexes += [*map(names.interrupted, names.PARTITIONS), *map(names.unserved, names.PARTITIONS)]
    indexes += map(names.intake, names.PARTITIONS)
    if (count := len(shards_of(store))) > 1:
        found += ["packet between shards" for shard in shards_of(store) if oldest_packet(shard, count) is not None]
    indexes += (index(each) for each in indexed(store, names.HOLDING) for index in (names.held, names.declined))
    found += [f"entry in {index}" for index, count in zip(indexes, store.count(indexes), strict=True) if count]
    runs = run_ids(store, FINISHED)
    for run, fields in zip(runs, store.load([*map(names.run_record, runs)]), strict=True):
        if HEADER in fields and not unpack_header(fields[HEADER]).abandoned:
            nodes = {field: unpack_node(data) for field, data in fields.items() if field.startswith(NODE)}
            # A retry leaves pending records for legs that may never open again.
            active = [
                field
                for field, node in nodes.items()
                if node.state not in (*SETTLED, "pending") or getattr(node, "permits", ())
            ]
            found += [f"active node {field} of {run}" for field in active]
            found += [f"fan {field} of {run}" for field in fan_fields(fields)]
    return found


def audit(store, timeout=10):
    """Fails unless the store comes clean within `timeout` seconds."""
    try:
        eventually(lambda: not strays(store), timeout)
    except AssertionError:
        raise AssertionError(f"The store was left with: {strays(store)}") from None
