"""The finished steps that a retry keeps although what they read may have changed since."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from headrace.cli.fresh_run import LEFT_OUT, fresh_run
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_broker.cache import ResultCache
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import Call
from headrace_core.plan.text import some

_MOST_RUNS = 20
_MOST_OF_AN_ACTION = 20
_MOST_COMMANDS = 3


@dataclass(frozen=True)
class KeptSteps:
    actions: list[str]
    fresh_runs: list[tuple[str, ...]]
    """For each of the first few runs, the words of the command that starts it anew. Empty if that might do harm."""
    has_more_runs: bool

    def warning(self, command: Callable[..., str]) -> str:
        kept = (
            f"A retry keeps the result of every finished step, cached or not ({some(self.actions, 5)}). "
            "Those steps won't see code, files or data that were added or changed since."
        )
        if not self.fresh_runs:
            return f"{kept} A new run would, but it would repeat every effect too."
        lines = [
            kept,
            "To pick those up, start a new run once this one has ended. Uncached steps run again, with their effects:",
            *(f"  {command(*words)}" for words in self.fresh_runs),
        ]
        if self.has_more_runs:
            lines.append("  and likewise for the other runs.")
        if any(word.endswith(f"={LEFT_OUT}") for words in self.fresh_runs for word in words):
            lines.append(f"Fill in each {LEFT_OUT}.")
        return "\n".join(lines)


def kept_steps(connection: Connection, runs: Iterable[Snapshot]) -> KeptSteps | None:
    """`None` unless these runs or their children use the cache, and a step that may have read files has finished."""
    runs = list(islice(runs, _MOST_RUNS))
    family = _with_children(connection, runs)
    calls = [op for run in family for op in run.ops if isinstance(op, Call)]
    is_undone = any(row.role == "undo" for run in family for row in run.rows)  # A retry then keeps less.
    if is_undone or not any(call.cache for call in calls):
        return None
    keys = _cache_keys(family)
    wanted = [key for each in keys.values() for key in each if key]
    entries, _ = connection.patiently(ResultCache(connection.store).read_reachable, wanted) if wanted else ({}, None)
    # Only its entry says what a node read. Without one, it may have read anything.
    if not any(key not in entries or entries[key].observed for each in keys.values() for key in each):
        return None
    is_harmless = all(call.tier == "sealed" for call in calls) and all(map(_stands_alone, runs))
    commands = dict.fromkeys(fresh_run(connection, run) for run in runs[:_MOST_COMMANDS] if is_harmless)
    return KeptSteps([*keys], [*commands], len(runs) > _MOST_COMMANDS)


def _stands_alone(run: Snapshot) -> bool:
    """A parent, earlier rounds or children may have had effects, and a conversation's new run would lack its key."""
    origin, is_later_round = run.origin, run.header and run.header.round
    return not (origin.parent or origin.key or is_later_round or any(row.child for row in run.rows))


def _with_children(connection: Connection, runs: list[Snapshot]) -> list[Snapshot]:
    """As many of their descendants as fit."""
    family = list(runs)
    for snapshot in family:
        for row in snapshot.rows:
            if row.child and len(family) < _MOST_RUNS:
                with suppress(HeadraceError):  # It has expired.
                    family.append(Snapshot(connection, row.child))
    return family


def _cache_keys(family: list[Snapshot]) -> dict[str, list[str]]:
    """A sample, by action. An uncached call's key is empty."""
    keys: dict[str, list[str]] = defaultdict(list)
    for row in (row for snapshot in family for row in snapshot.rows):
        if isinstance(op := row.node.op, Call) and row.state == "succeeded" and not row.role:
            keys[op.action].append(row.cache_key)
    return {action: each[:_MOST_OF_AN_ACTION] for action, each in keys.items()}
