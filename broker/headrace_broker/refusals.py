"""The errors that every store raises alike."""

from headrace_broker.gate import Gate
from headrace_broker.store import FORMAT
from headrace_core.errors import HeadraceError


def invalid_url(problem: str) -> HeadraceError:
    """`problem` must not quote the URL: in a malformed one, any part may be a piece of the password."""
    return HeadraceError("invalid_url", f"The store's URL is not valid: {problem}.")


def unavailable(address: str, problem: str) -> HeadraceError:
    message = f"The store at {address} is unavailable: {problem.rstrip('.')}."
    return HeadraceError("store_unavailable", message, {"address": address})


def refused(address: str, problem: str) -> HeadraceError:
    message = (
        f"The store at {address} refused a request, and would refuse it again: {problem.rstrip('.')}. Check that "
        "nothing else writes to this app's keys or tables, and that the server has no command disabled."
    )
    return HeadraceError("store_refused", message, {"address": address})


def unsafe(address: str, problem: str) -> HeadraceError:
    way_on = "To go on anyway, pass allow_volatile=True (--allow-volatile on a command line)."
    return HeadraceError("store_unsafe", f"{address} {problem} {way_on}", {"address": address})


def too_old(address: str, found: str, version: str, needed: str) -> HeadraceError:
    message = f"The store at {address} is {found} {version}. Headrace needs {needed}: upgrade it."
    return HeadraceError("store_too_old", message, {"address": address, "version": version})


def unsupported(address: str, command: str) -> HeadraceError:
    message = (
        f"The store at {address} doesn't let scripts call {command}, which Headrace needs. If the server is yours, "
        f"enable the command, and add +{command.lower()} to the user's rights. If it is a service that forbids it, as "
        "ElastiCache Serverless may forbid TIME, use another, such as ElastiCache with nodes or MemoryDB."
    )
    return HeadraceError("store_unsupported", message, {"address": address, "command": command})


def full(address: str, remedy: str) -> HeadraceError:
    message = f"The store at {address} is full. {remedy}, or delete finished runs."
    return HeadraceError("store_full", message, {"address": address})


def too_new(address: str, found: int) -> HeadraceError:
    return HeadraceError(
        "store_too_new",
        f"The store at {address} has format {found}, and this Headrace reads up to {FORMAT}. Upgrade Headrace.",
        {"address": address, "format": found},
    )


def older_fleet(address: str, members: int) -> HeadraceError:
    message = (
        f"The store at {address} is in use by the services of an older Headrace ({members} live). This command would "
        "upgrade the store, which stops them and can't be undone. Use their release for it, or stop them first, as "
        "the changelog says. One that was killed counts for 6 more seconds."
    )
    return HeadraceError("store_outdated", message, {"address": address})


def shut(address: str, gate: Gate) -> HeadraceError:
    if gate.state == "moved":
        message = (
            f"The app has moved to {gate.address}, and its store at {address} is closed for good. "
            "Use the new URL, with its password and options."
        )
        return HeadraceError("store_moved", message, {"address": address, "moved_to": gate.address})
    source, target = (address, gate.address) if gate.state == "leaving" else (gate.address, address)
    message = (
        f"The app is being copied from {source} to {target}, and both are shut meanwhile. "
        "If `headrace copy` was cut short, run it again: as it was to finish the move, or with --cancel to undo it."
    )
    return HeadraceError("store_moving", message, {"address": address})


def blob_missing(address: str, digest: str) -> HeadraceError:
    return HeadraceError(
        "blob_missing",
        f"The store at {address} has no blob {digest}. Nothing reserved or referenced it any more: store it again.",
        {"address": address, "digest": digest},
    )


def uncommitted_delivery() -> RuntimeError:
    return RuntimeError("Commit the last delivery before rebalancing: exchange(batch, 0, 0) fetches no other.")


def nan_score(member: str) -> ValueError:
    return ValueError(f"The score of {member!r} is NaN.")


def moving(address: str, slot: int, cause: str) -> HeadraceError:
    """Unlike other outages, this one proves that the request had no effect."""
    error = unavailable(address, cause)
    error.data["moving_slot"] = slot
    return error
