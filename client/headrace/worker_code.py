"""Whether the live workers have the code that this process has. Only cached actions have fingerprints to compare."""

from collections.abc import Mapping

from headrace_broker.fleet import live_members
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.action_code import PYTHON_PART, AppCode
from headrace_core.fingerprint import changed_parts
from headrace_core.flow.declarations.registry import Registry
from headrace_core.plan.text import some
from headrace_core.records import CODE, unpack_code

_CODE_PARTS = ("action `", "helper `", "method `", "`version`")
_DATA_PARTS = ("constant `", "closure variable `", "class `")


def restart_advice(app: Registry, store: Store) -> str:
    """Names the cached actions that differ between here and some worker. Empty if none is known to."""
    if not (changes := _changes(app, store)):
        return ""
    actions = some([f"`{name}`" for name in sorted(changes)], 10)
    what = some(sorted(set().union(*changes.values())))
    return (
        f"This code differs from a live worker's in {actions}: {what}. If you have edited it, restart the workers for "
        "the new code to run. A value that a worker sets itself, or gets from its environment, can differ anyway."
    )


def _changes(app: Registry, store: Store) -> dict[str, set[str]]:
    own = AppCode.shared(app)
    workers = [advert for advert in live_members(store).values() if advert.role == "worker" and not advert.draining]
    advertised = {(name, code.fingerprint) for advert in workers for name, code in advert.code.items()}
    others = [(name, theirs) for name, theirs in advertised if theirs and own.code(name).fingerprint != theirs]
    records = store.read([names.code_record(theirs) for _, theirs in others], CODE) if others else []
    # Start hooks don't run in this process, and they may fill any global.
    kinds = _CODE_PARTS if app.start_hooks else _CODE_PARTS + _DATA_PARTS
    changes: dict[str, set[str]] = {}
    for (name, _), record in zip(others, records, strict=True):
        if record and (found := _edits(unpack_code(record).parts, own.code(name).parts, kinds)):
            changes.setdefault(name, set()).update(found)
    return changes


def _edits(theirs: Mapping[str, str], ours: Mapping[str, str], kinds: tuple[str, ...]) -> list[str]:
    """Parts that only one side has are left out: an edit that adds or drops one also changes the part that uses it."""
    if theirs.get(PYTHON_PART) != ours.get(PYTHON_PART):  # The same source gives other bytecode.
        return []
    shared = [name for name in ours if name in theirs and name.startswith(kinds)]
    return changed_parts({name: theirs[name] for name in shared}, {name: ours[name] for name in shared})
