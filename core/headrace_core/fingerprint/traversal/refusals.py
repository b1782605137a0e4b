"""Why some code can't be fingerprinted, and what to do about it. No advice here can lead to a stale result."""

import platform

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint.code.bytecode import NEWEST_PYTHON
from headrace_core.fingerprint.traversal.graph import Blame
from headrace_core.fingerprint.traversal.polars_plans import holds_python_function

_LOCK_MODULES = {"_thread", "threading", "asyncio.locks", "multiprocessing.synchronize"}
_LOCKS = {"lock", "Lock", "RLock", "Semaphore", "BoundedSemaphore", "Condition"}


def no_identity(blame: Blame, value: object, *, directly: bool) -> HeadraceError:
    """`directly` says that the name in `blame` is bound to the value itself, and not to something that holds it.

    Only a lock is safe to ignore. Any other object may hold code or settings that decide the result.
    """
    kind = type(value)
    what = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    if directly and kind.__module__ in _LOCK_MODULES and kind.__name__ in _LOCKS:
        name = blame.attribute or blame.name
        fix = f'A lock holds no data, so declare the action with `cache=hr.Cache(ignore=["{name}"])`.'
    elif holds_python_function(value):
        fix = (
            "The cause is a Python function inside it, as given to `map_elements` or `map_batches`, whose code polars "
            "hides. Build it inside the action, or in a function that the action calls."
        )
    else:
        fix = "Make it inside the action, or pass what matters as an argument. A lock can go in a global of its own."
    return HeadraceError(
        "unfingerprintable",
        f"{blame.user} uses the {blame.kind} `{blame.name}`, which is or holds a `{what}`. That has no identity, "
        f"so the cache can't tell when it changes. {fix}",
        {"name": blame.name, "function": blame.user, "type": what},
    )


def chosen_at_run_time(user: str, loader: str) -> HeadraceError:
    return HeadraceError(
        "unfingerprintable",
        f"{user} uses `{loader}` to load code that is only chosen as it runs, so the cache can't tell which code that "
        "is. Import it with an `import` statement, and choose from a dict if there are several. Or drop `cache=`.",
        {"name": loader, "function": user, "type": "module"},
    )


def unknown_python() -> HeadraceError:
    return HeadraceError(
        "unfingerprintable",
        f"Headrace doesn't know the bytecode of {platform.python_implementation()} {platform.python_version()}, so the "
        f"cache can't tell when code changes. Upgrade Headrace, or use CPython {'.'.join(map(str, NEWEST_PYTHON))}.",
    )
