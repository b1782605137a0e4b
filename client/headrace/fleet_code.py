"""Whether the live schedulers and workers have the flows and the cached actions that this process has."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

from headrace_broker.store import Store
from headrace_core import names
from headrace_core.action_code import PYTHON_PART, AppCode
from headrace_core.fingerprint import changed_parts
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow_code import flow_codes
from headrace_core.plan.text import some
from headrace_core.records import CODE, Advert, Code, unpack_code

_CODE_PARTS = ("action `", "function `", "helper `", "method `", "`version`")
_DATA_PARTS = ("constant `", "closure variable `", "class `")

Differences = dict[str, dict[str, set[str]]]
"""By role, and then by flow or action, the parts that differ."""


def differences(app: Registry, store: Store, live: Mapping[str, Advert], flows: Collection[str]) -> Differences:
    """The cached actions that differ between here and some worker, and likewise those `flows` and schedulers."""
    staying = [advert for advert in live.values() if not advert.draining]
    workers = [advert for advert in staying if advert.role == "worker"]
    schedulers = [advert for advert in staying if advert.role == "scheduler"]
    # Start hooks don't run in this process or in a scheduler, and they may fill any global.
    kinds = _CODE_PARTS if app.start_hooks else _CODE_PARTS + _DATA_PARTS
    own = flow_codes(app, [name for name in flows if any(name in advert.code for advert in schedulers)])
    return {
        "scheduler": _changes(store, schedulers, own.get, _CODE_PARTS + _DATA_PARTS),
        "worker": _changes(store, workers, AppCode.shared(app).code, kinds),
    }


def restart_advice(changes: Differences) -> list[str]:
    return [_advice(role, found) for role, found in changes.items() if found]


def disputed_actions(live: Mapping[str, Advert]) -> list[str]:
    """The cached actions that the live workers of some queue have in several versions."""
    versions = defaultdict(set)
    for advert in live.values():
        for subqueue in advert.subqueues:
            if code := advert.code.get(names.action_of(subqueue)):
                versions[subqueue].add(code.fingerprint)
    return sorted({names.action_of(subqueue) for subqueue, found in versions.items() if len(found) > 1})


def _advice(role: str, changes: Mapping[str, set[str]]) -> str:
    where = some([f"`{name}`" for name in sorted(changes)], 10)
    what = some(sorted(set().union(*changes.values())))
    return (
        f"This code differs from a live {role}'s in {where}: {what}. If you have edited it, restart the {role}s for "
        f"the new code to run. A value that a {role} sets itself, or gets from its environment, can differ anyway."
    )


def _changes(
    store: Store, adverts: list[Advert], own: Callable[[str], Code | None], kinds: tuple[str, ...]
) -> dict[str, set[str]]:
    advertised = {(name, code.fingerprint) for advert in adverts for name, code in advert.code.items()}
    others = [
        (name, theirs, ours)
        for name, theirs in advertised
        if theirs and (ours := own(name)) and ours.fingerprint != theirs
    ]
    records = store.read([names.code_record(theirs) for _, theirs, _ in others], CODE) if others else []
    changes: dict[str, set[str]] = {}
    for (name, _, ours), record in zip(others, records, strict=True):
        if record and (found := _edits(unpack_code(record).parts, ours.parts, kinds)):
            changes.setdefault(name, set()).update(found)
    return changes


def _edits(theirs: Mapping[str, str], ours: Mapping[str, str], kinds: tuple[str, ...]) -> list[str]:
    """Parts that only one side has are left out: an edit that adds or drops one also changes the part that uses it."""
    if theirs.get(PYTHON_PART) != ours.get(PYTHON_PART):  # The same source gives other bytecode.
        return []
    shared = [name for name in ours if name in theirs and name.startswith(kinds)]
    return changed_parts({name: theirs[name] for name in shared}, {name: ours[name] for name in shared})
