"""The errors that every store raises alike."""

from headrace_broker.store import FORMAT
from headrace_core.errors import HeadraceError


def invalid_url(problem: str) -> HeadraceError:
    """`problem` must not quote the URL: in a malformed one, any part may be a piece of the password."""
    return HeadraceError("invalid_url", f"The store's URL is not valid: {problem}.")


def unavailable(address: str, problem: str) -> HeadraceError:
    message = f"The store at {address} is unavailable: {problem.rstrip('.')}."
    return HeadraceError("store_unavailable", message, {"address": address})


def full(address: str, remedy: str) -> HeadraceError:
    message = f"The store at {address} is full. {remedy}, or delete finished runs."
    return HeadraceError("store_full", message, {"address": address})


def too_new(address: str, found: int) -> HeadraceError:
    return HeadraceError(
        "store_too_new",
        f"The store at {address} has format {found}, and this Headrace reads up to {FORMAT}. Upgrade Headrace.",
        {"address": address, "format": found},
    )


def blob_missing(address: str, digest: str) -> HeadraceError:
    return HeadraceError(
        "blob_missing",
        f"The store at {address} has no blob {digest}. A blob is kept only while it is pinned or held; store it again.",
        {"address": address, "digest": digest},
    )


def uncommitted_delivery() -> RuntimeError:
    return RuntimeError("Commit the last delivery before rebalancing: exchange(batch, 0, 0) fetches no other.")


def nan_score(member: str) -> ValueError:
    return ValueError(f"The score of {member!r} is NaN.")
