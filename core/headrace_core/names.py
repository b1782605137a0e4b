"""What things are called in the store."""

from functools import lru_cache
from zlib import crc32

from headrace_core import turns
from headrace_core.messages import RunState, ToSchedule

PARTITIONS = tuple(f"p{number}" for number in range(16))
"""Each is an inbox, with an index of timers. Every shard has them all. Their number is part of the store's format."""
SLOTS = 2**16

FLOWS = "flows"
"""An index of every flow that has had a run."""
STUCK = "stuck"
"""An index of the runs whose own code made a scheduler hang or die."""
SCHEDULE_NAMES = "schedules:listed"
"""An index of the schedules' names. All its scores are 0, so it is in the order of the names."""
DECLARED_SCHEDULES = "schedules:declared"
"""The same for those that some code has declared, with the ones that are retired."""
FORMAT_1_SCHEDULES = "schedules"
"""A record with a field for each schedule of format 1, until a scheduler has converted it."""
ATTENTION = "attention"
"""An index of the run records that wait for a person or an approval, by since when."""
RETRIED = "retried"
"""An index of the run records that have been retried, by when they last were. Lists catch up from it."""
TOMBSTONES = "tombstones"
"""An index of the run records that no list shows, such as those cut down early, by when their retention began."""
USED_KEYS = "used_keys"
"""An index of the records of the keys that remember their last run, by when it left them."""
RETENTIONS = "retentions"
"""An index of the flows that have a retention of their own, by its seconds. An actor's is for its dead letters."""
GROWTH = "growth"
"""A record of the store's recent sizes."""
SHARD_MARKS = "shard_marks"
"""A record in each of several shards, which shows whether one has lost all its keys."""
HOLDING = "holding"
"""An index of every subqueue that has had a call held by a limit or a lock, or handed back."""
AHEAD = "/ahead"
"""What `ahead_of_limit` ends with."""
FILED = "filed"
"""A record with a field for each partition: the subqueues that had no worker when its runs were last refiled."""
PAUSED_BY = "paused_by"
"""A record with a field for each paused queue: who paused it, and why."""
HISTORY = "history"
"""A record with the keys of the history database, and the time when copying to it began."""
STORE_IDS = "store-ids"
"""A record whose fields tell this store from others that have an app of the same name."""
PROJECT = "project"
"""A record that tells which Django project has the default name."""
PARKED = "parked"
"""A record of the messages that wait for a newer scheduler."""
CACHE = "cache"
"""A record with a field for each key of the result cache."""
CACHE_SIZES = "cached:"
"""In front of a size class, it makes an index of the cache's entries."""
CACHE_LABELS = "cached:labels"
"""An index of the classes that the cache's entries depend on."""
DJANGO_TASKS = "django.tasks"
"""The flow that runs every task of that library."""
ACTORS = "actor:"
"""In front of a Dramatiq actor's name, it makes the action of its calls. Alone, it stands for all actors."""

_PARTITION_COUNT = len(PARTITIONS)
_EXPRESS_EVERY = 4
_HEX_DIGITS = frozenset("0123456789abcdef")
_RUN_AT = 14
_TENANTS_RUN_AT = _RUN_AT + turns.PREFIX_BYTES + 1


def partition(name: str) -> str:
    """Where the messages for a run or a coordinator go."""
    return PARTITIONS[crc32(name.encode()) % _PARTITION_COUNT]


def slot(name: str) -> int:
    """A number below `SLOTS` that decides a name's shard. One that ends in `_s` and four hex digits states it."""
    if name[-6:-4] == "_s" and _HEX_DIGITS.issuperset(name[-4:]):
        return int(name[-4:], 16)
    return (crc32(name.encode()) >> 4) % SLOTS  # The lowest bits decide the partition.


def in_slot(id: str, slot: int) -> str:
    return f"{id}_s{slot:04x}"


def beside(other: str, id: str) -> str:
    """A name made from `id` that is in the same shard as `other`, however many shards there are."""
    return in_slot(id, slot(other))


def is_express(run: str) -> bool:
    """A quarter of the partitions are kept for urgent runs and tenants' runs, as far as Headrace chooses their ids.

    An inbox is read in order, so this is what lets them pass a backlog of other runs' starts and reports.
    """
    return crc32(run.encode()) % _EXPRESS_EVERY == 0


def run_record(run: str) -> str:
    return "run:" + run


def stream_record(run: str) -> str:
    """It has a field for each item of the run's stream, named by its offset."""
    return "stream:" + run


def journal_record(run: str) -> str:
    return "journal:" + run


def round_record(owner: str) -> str:
    """A round that has handed over, until the history database has it."""
    return "round:" + owner


def restore_record(id: str) -> str:
    """An event that waits for its run to come back from the history database."""
    return "restore:" + id


def run_behind(record: str) -> str:
    """The run that a record of a run, a stream or a journal belongs to."""
    return record.partition(":")[2]


def run_of(record: str) -> str:
    return record.removeprefix("run:")


def schedule_record(schedule: str) -> str:
    return ToSchedule.prefix + schedule


def ticks(partition: str) -> str:
    """An index of the names of schedules, by when they wake. It is apart so that many can't delay runs' timers."""
    return "ticks:" + partition


def timers(partition: str) -> str:
    """An index of run and coordinator records, by when they wake."""
    return "timers:" + partition


def interrupted(partition: str) -> str:
    """An index of the runs and limits that a scheduler must take up when it gets the partition, with no event."""
    return "interrupted:" + partition


def intake(partition: str) -> str:
    """An index of the runs that wait for their tenant's turn to be taken in by the partition's scheduler."""
    return "intake:" + partition


def unarchived(partition: str) -> str:
    """An index of the changes that the history database lacks, by when they were made."""
    return "unarchived:" + partition


def unrestored(partition: str) -> str:
    """An index of `restore_record`s, by when they were made."""
    return "unrestored:" + partition


def unserved(partition: str) -> str:
    """An index of the run records that are listed as waiting only because no live worker could take their tasks."""
    return "unserved:" + partition


def held(subqueue: str) -> str:
    """An index of the tickets of a subqueue's calls that wait at a semaphore, by when they first asked."""
    return "held:" + subqueue


def ahead_of_limit(subqueue: str) -> str:
    """What stands for a subqueue in `held` and `HOLDING`, for those of its waiting calls that have a task out."""
    return subqueue + AHEAD


def declined(subqueue: str) -> str:
    """An index of a subqueue's calls that were handed back, by their next offer. A member is `ADDRESS RUN_RECORD`."""
    return "declined:" + subqueue


@lru_cache(maxsize=4096)
def runs_index(flow: str, state: RunState) -> str:
    """An index of run records. Queued and running ones share one, which saves every run a move."""
    return f"runs:{_listed_as(state)}:{flow}"


def tag_index(tag: str, state: RunState) -> str:
    return f"tag:{_listed_as(state)}:{tag}"


def _listed_as(state: RunState) -> RunState:
    return "running" if state == "queued" else state


def code_record(fingerprint: str) -> str:
    return "code:" + fingerprint


@lru_cache(maxsize=4096)
def subqueue(queue: str, action: str, tier: str) -> str:
    """A worker serves only the subqueues of the actions that it has, under the tier that it has them."""
    return f"{queue}/{served_as(action)}/{tier}"


def served_as(action: str) -> str:
    """The actors of a queue share a subqueue, because in Dramatiq a worker takes all of a queue's messages."""
    return ACTORS if is_actor(action) else action


def is_actor(action: str) -> bool:
    return action.startswith(ACTORS)


def queue_of(subqueue: str) -> str:
    return subqueue.partition("/")[0]


def action_of(subqueue: str) -> str:
    return subqueue.partition("/")[2].rpartition("/")[0]


def usual_subqueue(subqueue: str) -> str:
    """Tasks that are set apart from a subqueue wait under its name with a `+suffix`. See `suspects` and `deploys`."""
    usual, plus, suffix = subqueue.rpartition("+")
    return usual if plus and "/" not in suffix else subqueue


def task_id(order: bytes, salt: bytes, run: str, tenant: str = "", weight: int = 1) -> bytes:
    """Eight bytes of time, six random ones, and the run: enough to recover a task whose data is damaged.

    With a tenant, its prefix comes before the time and its weight after it. See `turns`.
    """
    if tenant:
        order = turns.prefix(tenant) + order + weight.to_bytes(1)
    return order + salt + run.encode()


def task_series(first: bytes, count: int) -> list[bytes]:
    """Ids that begin with `first`, and differ from it only in being a microsecond later each."""
    at = turns.PREFIX_BYTES if first[:1] == turns.MARK else 0
    before, order, after = first[:at], int.from_bytes(task_order(first)), first[at + 8 :]
    return [before + each.to_bytes(8) + after for each in range(order, order + count)]


def next_task(task: bytes) -> bytes:
    """The id of the task that follows this one in a stretch. Its salt is far from any that a scheduler counts up to."""
    at = (_TENANTS_RUN_AT if task[:1] == turns.MARK else _RUN_AT) - 6
    return b"%b%c%b" % (task[:at], (task[at] + 1) % 256, task[at + 1 :])


def task_run(task: bytes) -> str:
    return task[_TENANTS_RUN_AT if task[:1] == turns.MARK else _RUN_AT :].decode()


def task_order(task: bytes) -> bytes:
    return task[turns.PREFIX_BYTES : turns.PREFIX_BYTES + 8] if task[:1] == turns.MARK else task[:8]


def task_time(task: bytes) -> float:
    """When the task first joined its subqueue."""
    return int.from_bytes(task_order(task)) / 1e6
