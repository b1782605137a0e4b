"""Whether events, messages between shards and tasks are moving."""

import time
from collections.abc import Iterator

from headrace.cli.findings.finding import Finding
from headrace.cli.output import elapsed
from headrace_broker import progress
from headrace_broker.fleet import live_members
from headrace_broker.shards.packets import oldest_packet
from headrace_broker.shards.store import ask_those_up, shards_of
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.plan.text import some

_WATCH_SECONDS = 1.0
"""How long to watch work that is waiting, to see whether it moves."""


def events(store: Store) -> Iterator[Finding]:
    before = _unread(store)
    age = max((unread.age for unread in before.values()), default=0)
    if age < progress.STALL_SECONDS:
        yield Finding("ok", "events", f"the oldest unread event is {elapsed(age)} old" if before else "none is unread")
        return
    time.sleep(_WATCH_SECONDS)
    stalled: dict[Store, set[str]] = {}
    for (shard, partition), unread in _unread(store).items():
        if (old := before.get((shard, partition))) and unread.age >= progress.STALL_SECONDS and unread.is_still(old):
            stalled.setdefault(shard, set()).add(partition)
    detail = f"The oldest unread event is {elapsed(age)} old"
    if not stalled:
        yield Finding("warning", "events", f"{detail}. The schedulers are moving, but behind. Add one.")
        return
    holders = {
        f"{id} (process {advert.pid} on {advert.host})"
        for shard, partitions in stalled.items()
        for id, advert in live_members(shard).items()
        if partitions.intersection(advert.partitions)
    }
    fix = f"Read the log of {some(sorted(holders))}, and restart it."
    fix = fix if holders else "No live scheduler holds its partition."
    yield Finding("problem", "events", f"{detail}, and it isn't being read. {fix}")


def messages(store: Store, is_whole: bool) -> Iterator[Finding]:
    """Those on their way between shards. They wait for both shards' servers, as well as for the schedulers."""
    if (count := len(shards_of(store))) == 1:
        return

    def oldest() -> float:
        return max(age or 0 for age in ask_those_up(store, lambda shard: oldest_packet(shard, count)))

    if (age := oldest()) < progress.STALL_SECONDS:
        yield Finding("ok", "messages", f"the oldest between shards is {elapsed(age)} old" if age else "none waits")
        return
    detail = f"The oldest message between shards is {elapsed(age)} old"
    if not is_whole:
        fix = "Mend the servers named above. Restarting a scheduler won't help."
        yield Finding("problem", "messages", f"{detail}. {fix}")
        return
    time.sleep(_WATCH_SECONDS)
    if oldest() < age + 0.9 * _WATCH_SECONDS:  # A message that stood still has aged by all of it.
        yield Finding("warning", "messages", f"{detail}. They are moving, but behind.")
    else:
        yield Finding("problem", "messages", f"{detail}, and it isn't moving. Read the schedulers' logs.")


def tasks(store: Store) -> Iterator[Finding]:
    untaken = progress.untaken_tasks(store, _WATCH_SECONDS)
    stalled = {subqueue: age for subqueue, age in sorted(untaken.items()) if age >= progress.STALL_SECONDS}
    for subqueue, age in stalled.items():
        task = f"A task of {names.action_of(subqueue)} on the queue {names.queue_of(subqueue)} is {elapsed(age)} old"
        yield Finding("problem", "tasks", f"{task}, and a free slot doesn't take it. Restart that queue's workers.")
    if untaken and not stalled:
        yield Finding("ok", "tasks", f"the oldest that a free slot could take is {elapsed(max(untaken.values()))} old")
    elif not stalled:
        yield Finding("ok", "tasks", "none waits beside a free slot")


def _unread(store: Store) -> dict[tuple[Store, str], progress.Unread]:
    """By shard and partition. Each shard has its own clock, and its own holder for each partition."""
    answers = ask_those_up(store, lambda shard: (shard, progress.unread_events(shard)))
    return {(shard, partition): unread for shard, events in answers for partition, unread in events.items()}
